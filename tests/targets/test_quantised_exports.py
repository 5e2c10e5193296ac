"""Exports in a precision, opened by transformers with the real compressed-tensors."""

import fnmatch
import json
import pickle
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import transformers as hf
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import sparsewidgets as sw
from tests.narrowing.narrowable import TEXT, inputs_for
from tests.targets.cards import loaded_by_its_card

pytestmark = pytest.mark.filterwarnings("ignore:The export has no", "ignore:There is too little")
WIDE = TEXT | {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}


def llama(**options):
    return hf.LlamaForCausalLM(hf.LlamaConfig(**WIDE | options)).eval()


MODELS = {
    "llama": llama,
    "bert": lambda: hf.BertForSequenceClassification(hf.BertConfig(**WIDE)),
    "vit": lambda: hf.ViTModel(hf.ViTConfig(**WIDE, image_size=16, patch_size=8)),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=40, d_model=32, d_kv=16, d_ff=96, num_layers=1, num_heads=2)
    ),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=32, n_layer=3, n_head=2, vocab_size=40)),
    "mixtral": lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**WIDE, num_key_value_heads=1, num_local_experts=2)),
}


def scheme_in(folder):
    (scheme,) = json.loads((folder / "config.json").read_text())["quantization_config"]["config_groups"].values()
    return scheme


def check_loads(plan, folder, inputs, **options):
    previewed = plan.to_module()
    loaded, info = type(previewed).from_pretrained(folder, output_loading_info=True, **options)
    assert not any(info.values())
    inputs = {key: each.to(previewed.dtype) if each.is_floating_point() else each for key, each in inputs.items()}
    with torch.no_grad():
        torch.testing.assert_close(loaded(**inputs)[0], previewed(**inputs)[0], rtol=1e-6, atol=1e-6)
    assert (folder / "model.safetensors").stat().st_size == plan.bytes["dense"] or plan.groups


@pytest.mark.parametrize("precision", ["fp16", "bf16", "fp8", "int8", "int4"])
@pytest.mark.parametrize("name", ["llama", "bert", "vit", "t5"])
@pytest.mark.filterwarnings("ignore:compressed-tensors cannot hold")
def test_from_pretrained_gives_the_previewed_outputs(name, precision, tmp_path):
    MODELS[name]().save_pretrained(tmp_path / "dense")
    plan = sw.plan(tmp_path / "dense", sw.Recipe(0.3, precision=precision))
    check_loads(plan, plan.save(tmp_path / "out"), inputs_for(name))
    torch.testing.assert_close(sw.load(tmp_path / "out").state_dict(), plan.to_module().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"repair": True, "pattern": "2:4"},
        {"repair": True, "pattern": "width:32", "sparsity": 0.34},
        {"pattern": "depth"},
        {"exclude": "model.layers.0.mlp.*", "include": ["model.embed_tokens.weight", "lm_head.weight"]},
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_int4_loads_with_repair_width_depth_and_a_choice_of_layers(options, dtype, tmp_path):
    inputs = {"input_ids": torch.randint(40, (16, 32))}
    llama().to(dtype).save_pretrained(tmp_path / "dense")
    plan = sw.plan(tmp_path / "dense", sw.Recipe(**options, precision="int4"), data=inputs)
    check_loads(plan, plan.save(tmp_path / "out"), inputs)
    assert plan.bytes["dense"] < 0.6 * sw.plan(tmp_path / "dense", sw.Recipe()).bytes["dense"]


@pytest.mark.parametrize("precision", ["fp8", "int8", "int4"])
def test_it_loads_as_floats_too_and_under_a_class_without_the_head(precision, tmp_path):
    plan, inputs = sw.plan(llama(), sw.Recipe(0, precision=precision)), inputs_for("llama")
    check_loads(plan, plan.save(tmp_path), inputs, quantization_config=hf.CompressedTensorsConfig(dequantize=True))
    with torch.no_grad():
        torch.testing.assert_close(
            hf.AutoModel.from_pretrained(tmp_path)(**inputs)[0], plan.to_module().model(**inputs)[0]
        )


@pytest.mark.parametrize(("width", "group", "left"), [(128, 64, 0), (96, 32, 0), (80, 64, 2)])
def test_all_layers_have_groups_of_one_size_that_vllm_takes(width, group, left, tmp_path):
    with pytest.warns(UserWarning, match="do not fill groups") if left else nullcontext():
        plan = sw.plan(llama(intermediate_size=width), sw.Recipe(0, precision="int4", include="*embed_tokens.weight"))
    check_loads(plan, plan.save(tmp_path), inputs_for("llama"))
    scheme, stored = scheme_in(tmp_path), load_file(tmp_path / "model.safetensors")
    packed = [key.removesuffix(".weight_packed") for key in stored if key.endswith("_packed")]
    assert (scheme["weights"]["group_size"], len(packed)) == (group, 15 - left)
    assert sorted(scheme["targets"]) == sorted([*packed, "Embedding"])
    assert [file.name for file in tmp_path.glob("*.safetensors")] == ["model.safetensors"]


@pytest.mark.filterwarnings("ignore:.* are not rounded")
@pytest.mark.parametrize(
    ("name", "exclude", "floats"),
    [
        ("llama", ["*0.self_attn.k_proj.*", "*1.mlp.up_proj.*"], ["0.q_proj", "0.v_proj", "1.gate_proj"]),
        ("bert", ["*1.attention.self.query.*"], ["1.key", "1.value", "pooler.dense", "classifier"]),
    ],
)
def test_layers_that_vllm_joins_or_reads_as_floats_are_not_rounded(name, exclude, floats, tmp_path):
    plan = sw.plan(MODELS[name](), sw.Recipe(0.2, precision="int8", exclude=exclude, pins={"*.0.*": 0}))
    patterns = [f"*{each.replace('.', '.*')}.weight" for each in floats]
    assert [len(fnmatch.filter(plan.not_rounded, each)) for each in patterns] == [1] * len(plan.not_rounded)
    targets = [f"{each}.weight" for each in scheme_in(plan.save(tmp_path))["targets"]]
    assert targets
    assert not any(fnmatch.filter(targets, each) for each in (*patterns, *exclude))


@pytest.mark.parametrize(
    ("make", "options", "layer", "kind"),
    [
        (MODELS["gpt2"], {"precision": "int8"}, "transformer.h.0.mlp.c_fc.weight", "12 Conv1D"),
        (MODELS["mixtral"], {"precision": "int4", "repair": True}, "model.layers.0.mlp.experts.down_proj", "Experts"),
        (llama, {"precision": "fp8", "include": "*embed*"}, "model.embed_tokens.weight", "1 Embedding"),
        (
            partial(llama, tie_word_embeddings=True),
            {"precision": "int8", "include": "lm_*"},
            "lm_head.weight",
            "1 tied",
        ),
    ],
)
def test_a_layer_that_would_be_stored_as_floats_is_rounded_only_in_the_compact_file(
    make, options, layer, kind, tmp_path
):
    dense, inputs = make().eval(), {"input_ids": torch.randint(40, (16, 32))}
    plan = sw.plan(dense, sw.Recipe(0, **options), data=inputs)
    with pytest.warns(UserWarning, match=rf"{kind}\) in .*not rounded.*compact=True"):
        check_loads(plan, plan.save(tmp_path / "ordinary"), inputs)
    plan.save(tmp_path / "compact", compact=True)
    for format, size in (("safetensors", "dense"), ("compact", "bitmask")):
        folder = tmp_path / ("compact" if format == "compact" else "ordinary")
        is_same = torch.equal(sw.load(folder).to_module().get_parameter(layer), dense.get_parameter(layer))
        assert is_same == (format == "safetensors")
        assert next(folder.glob("*.safetensors")).stat().st_size == plan.bytes[size]
        found = sw.compare({"dense": dense, "file": folder}, data=inputs).similarity["file"]
        assert found == pytest.approx(plan.measure(format=format), abs=1e-6)


def test_the_grids_of_gguf_are_refused_by_the_other_files(tmp_path):
    plan = sw.plan(llama(), sw.Recipe(0, precision="q4_0"))
    assert plan.warnings == []
    for compact in (False, True):
        with pytest.raises(sw.Error, match="format='gguf'"):
            plan.save(tmp_path, compact=compact)


def test_a_quantised_export_is_a_source_like_any_other(tmp_path):
    plan = sw.plan(llama(), sw.Recipe(0.5, precision="int4"))
    model, name = sw.load(plan.save(tmp_path / "int4")), "model.layers.0.mlp.up_proj.weight"
    assert model.notes == ("14 layers are stored in int4, and are read as their values.",)
    assert torch.equal(pickle.loads(pickle.dumps(model.layers[name])).read(), plan.to_model().layers[name].read())
    assert sw.compare({"int4": model})["bytes"].item() == plan.bytes["dense"]
    inspector = sw.Inspector(tmp_path / "int4")
    assert inspector.summary.nonzero_parameters == sw.summary(plan).nonzero_parameters
    inspector.close()
    model.to_module().save_pretrained(tmp_path / "by transformers")
    check_loads(plan, tmp_path / "int4", inputs_for("llama"))
    for folder in (tmp_path / "by transformers", sw.plan(model, sw.Recipe(0)).save(tmp_path / "floats")):
        assert "quantization_config" not in json.loads((folder / "config.json").read_text())
        torch.testing.assert_close(
            hf.AutoModelForCausalLM.from_pretrained(folder).state_dict(), plan.to_module().state_dict()
        )


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(
    "damage",
    [{"group": 7}, {"group": 0}, {"precision": "fp16"}, {"precision": "int3"}, {"shape": [10**9, 64]}, {"kept": 3}],
)
def test_a_damaged_description_is_named(damage, compact, tmp_path):
    sw.plan(llama(), sw.Recipe(0.5, precision="int4")).save(tmp_path, compact=compact)
    file = next(tmp_path.glob("model*.safetensors"))
    with safe_open(file, "pt") as opened:
        ours = json.loads(opened.metadata()["sparsewidgets"])
    next(iter(ours["quantised"].values())).update(damage)
    save_file(
        {key: each.clone() for key, each in load_file(file).items()},
        tmp_path / "bad.safetensors",
        {"sparsewidgets": json.dumps(ours)},
    )
    with pytest.raises(sw.Error, match="is damaged"):
        sw.load(tmp_path / "bad.safetensors")


def test_the_card_has_what_was_measured_and_code_that_loads_the_export(tmp_path):
    inputs = inputs_for("llama")
    plan = sw.plan(llama(), sw.Recipe(0.2, precision="int8"), data=inputs)
    assert "quality was not measured" in (plan.save(tmp_path) / "README.md").read_text()
    similarity = plan.at(0.2).measure()
    plan.at(0.9).measure()
    for compact in (False, True):
        card = (plan.save(tmp_path, overwrite=True, compact=compact) / "README.md").read_text()
        assert f"Output similarity {similarity:.4g}" in card
        assert f"take {next(tmp_path.glob('model*.safetensors')).stat().st_size:,} bytes" in card
        assert "torch on a CPU gains no speed" in card
        torch.testing.assert_close(loaded_by_its_card(tmp_path)(**inputs).logits, plan.to_module()(**inputs).logits)


SIDE = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
SEQUENCES = {
    **{"vocab_size": 40, "d_model": 32, "init_std": 0.3, "decoder_start_token_id": 1},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in SIDE.items()},
}
WRITERS = {
    "bart": lambda: hf.BartForConditionalGeneration(hf.BartConfig(**SEQUENCES)),
    "marian": lambda: hf.MarianMTModel(hf.MarianConfig(**SEQUENCES)),
    "m2m100": lambda: hf.M2M100ForConditionalGeneration(hf.M2M100Config(**SEQUENCES)),
    "whisper": lambda: hf.WhisperForConditionalGeneration(
        hf.WhisperConfig(**SEQUENCES, num_mel_bins=8, max_source_positions=8, begin_suppress_tokens=None)
    ),
    "t5": lambda: hf.T5ForConditionalGeneration(
        hf.T5Config(vocab_size=40, d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0)
    ),
}


@pytest.mark.filterwarnings("ignore:compressed-tensors cannot hold", "ignore:.* are not rounded")
@pytest.mark.parametrize("precision", ["fp8", "int8", "int4"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_model_with_an_encoder_writes_the_previewed_text(name, precision, tmp_path):
    WRITERS[name]().save_pretrained(tmp_path / "dense")
    plan = sw.plan(tmp_path / "dense", sw.Recipe(0, precision=precision))
    prompt, previewed = torch.randn(2, 8, 16) if name == "whisper" else torch.randint(3, 40, (2, 6)), plan.to_module()
    loaded = type(previewed).from_pretrained(plan.save(tmp_path / "out"))
    assert torch.equal(loaded.generate(prompt, max_new_tokens=5), previewed.generate(prompt, max_new_tokens=5))


def test_a_part_of_a_quantised_model_can_be_called_first(tmp_path):
    plan, inputs = sw.plan(llama(), sw.Recipe(0, precision="int4")), inputs_for("llama")
    loaded = hf.AutoModelForCausalLM.from_pretrained(plan.save(tmp_path))
    torch.testing.assert_close(loaded.model(**inputs)[0], plan.to_module().model(**inputs)[0])


def test_parameters_that_no_checkpoint_holds_are_computed_as_transformers_does(tmp_path):
    WRITERS["marian"]().save_pretrained(tmp_path)
    assert not any("embed_positions" in key for key in load_file(tmp_path / "model.safetensors"))
    expected = hf.MarianMTModel.from_pretrained(tmp_path).state_dict()
    torch.testing.assert_close(sw.load(tmp_path).to_module().state_dict(), expected)


def test_an_architecture_that_transformers_cannot_read_quantised_is_named_when_the_plan_is_made(tmp_path):
    config = hf.Llama4TextConfig(
        **TEXT, head_dim=8, num_key_value_heads=2, intermediate_size_mlp=8, num_local_experts=2
    )
    with pytest.warns(UserWarning, match="cannot read a Llama4ForCausalLM in int8"):
        plan = sw.plan(hf.Llama4ForCausalLM(config), sw.Recipe(0, precision="int8"))
    with pytest.raises(sw.Error, match=r"cannot read a Llama4ForCausalLM in int8.*compact=True"):
        plan.save(tmp_path)
    compact = sw.load(plan.save(tmp_path, compact=True))
    torch.testing.assert_close(compact.state_dict(), plan.to_module().state_dict())
