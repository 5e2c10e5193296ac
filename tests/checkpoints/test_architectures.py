import dataclasses
import json
import pickle

import pytest
import torch
import transformers as tf
from safetensors.torch import load_file, save_file

import sparsewidgets as sw
from sparsewidgets.checkpoints.transformers_adapter import internals
from sparsewidgets.running.stand_in import stand_in

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12, "vocab_size": 20}
needs_checked_configs = pytest.mark.skipif(
    not dataclasses.is_dataclass(tf.PreTrainedConfig), reason="this transformers does not check types"
)
TOKENS = {"input_ids": torch.arange(6)[None]}
SOUND = {"conv_dim": [4], "conv_stride": [2], "conv_kernel": [3], "num_conv_pos_embedding_groups": 2}
CASES = {
    "gpt2": (lambda: tf.GPT2LMHeadModel(tf.GPT2Config(**SMALL)), TOKENS),
    "bert": (lambda: tf.BertForMaskedLM(tf.BertConfig(**SMALL)), TOKENS),
    "llama": (lambda: tf.LlamaForCausalLM(tf.LlamaConfig(**SMALL)), TOKENS),
    "mixtral": (lambda: tf.MixtralForCausalLM(tf.MixtralConfig(**SMALL, num_key_value_heads=2)), TOKENS),
    "vit": (lambda: tf.ViTModel(tf.ViTConfig(**SMALL, image_size=16)), {"pixel_values": torch.ones(1, 3, 16, 16)}),
    "wav2vec2": (lambda: tf.Wav2Vec2ForCTC(tf.Wav2Vec2Config(**SMALL, **SOUND)), {"input_values": torch.ones(1, 30)}),
}


def facts(model):
    return [(each.name, each.kind, each.type, each.layout, each.aliases) for each in model.layers.values()]


@pytest.mark.parametrize("case", CASES)
def test_a_folder_is_the_live_module(tmp_path, case):
    make, batch = CASES[case]
    module = make().eval()
    module.save_pretrained(tmp_path / "in", max_shard_size="2KB")
    state = torch.get_rng_state()
    model, live = sw.load(tmp_path / "in"), sw.load(module)
    assert torch.equal(state, torch.get_rng_state())
    assert (facts(model), list(model.buffers), model.notes) == (facts(live), list(live.buffers), ())
    with stand_in(model) as copy:
        torch.testing.assert_close(copy(**batch)[0], module(**batch)[0])

    for number, source in enumerate((model, live)):
        plan = sw.plan(source, sw.Recipe(0.4))
        again, report = type(module).from_pretrained(plan.save(tmp_path / str(number)), output_loading_info=True)
        assert not any(report.values())
        for name, layer in sw.load(again).layers.items():
            torch.testing.assert_close(layer.read(), live.layers[name].read() * plan.mask(name))


@pytest.mark.parametrize("needs_model", [False, True])
def test_weights_that_are_split_on_loading_pickle(tmp_path, monkeypatch, needs_model):
    if needs_model:  # as for a step of conversion that is not known here
        monkeypatch.setattr(internals, "_needs_no_model", lambda name, step: False)
    module = tf.Dinov2Model(tf.Dinov2Config(**SMALL, use_swiglu_ffn=True, image_size=16, patch_size=8))
    module.save_pretrained(tmp_path)
    layers = pickle.loads(pickle.dumps(sw.load(tmp_path).layers))
    if not any(layer.computed for layer in layers.values()):
        pytest.skip("this version of transformers does not split DINOv2's weights")
    for name, parameter in module.named_parameters():
        assert torch.equal(layers[name].read(slice(0, 3)), parameter[:3])


@pytest.fixture
def folder(tmp_path):
    CASES["gpt2"][0]().save_pretrained(tmp_path)
    return tmp_path


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"n_embd": 16}, "shape"),
        ({"n_layer": 2}, "lacks"),
        ({"n_layer": 10**9}, "more than the checkpoint has"),
        ({"model_type": "unheard-of"}, "no model type"),
        pytest.param({"n_head": "many"}, "n_head", marks=needs_checked_configs),
    ],
)
def test_a_config_that_does_not_fit_is_explained(folder, changes, reason):
    expected = sw.load(folder)
    edit_config(folder, **changes)
    model = sw.load(folder)
    assert (model.structure, model.total_parameters) == ("names and shapes", expected.total_parameters)
    assert reason in model.notes[0]
    for name, layer in model.layers.items():
        assert (layer.kind, layer.layout) == (expected.layers[name].kind, expected.layers[name].layout)


def test_a_broken_config_and_missing_transformers(folder, monkeypatch):
    monkeypatch.setattr("sparsewidgets.checkpoints.transformers_adapter.architecture.find_spec", lambda name: None)
    assert "transformers is not installed" in sw.load(folder).notes[0]
    assert "pip install transformers" in sw.load(folder).why_cannot_run()
    (folder / "config.json").write_text("{")
    assert "not valid JSON" in sw.load(folder).notes[0]


def test_a_head_with_its_own_values_is_not_tied(folder):
    tied, tensors = sw.load(folder).total_parameters, load_file(folder / "model.safetensors")
    for shift, extra in ((0, 0), (1, 160)):
        save_file(tensors | {"lm_head.weight": tensors["transformer.wte.weight"] + shift}, folder / f"{shift}.bin")
        assert sw.load(folder / f"{shift}.bin").total_parameters == tied + extra


def test_a_folders_own_code_needs_trust(folder, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(folder / "modules"))
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(folder / 'ran')!r}, 'w').close()\n"
        "class Own(transformers.GPT2LMHeadModel): pass\n"
    )
    edit_config(folder, auto_map={"AutoModelForCausalLM": "own.Own"}, _attn_implementation_internal="not valid")
    model = sw.load(folder)
    assert (type(model.module).__name__, model.module.config._attn_implementation) == ("GPT2LMHeadModel", "sdpa")
    assert not (folder / "ran").exists()
    assert type(sw.load(folder, trust=True).module).__name__ == "Own"


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("openai-community/gpt2", 124_439_808),
        ("distilbert/distilgpt2", 81_912_576),
        ("microsoft/resnet-50", 25_557_032),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", 134_515_008),
        ("google-bert/bert-base-uncased", 109_514_298),
        ("google/vit-base-patch16-224", 86_567_656),
        ("google-t5/t5-small", 60_506_624),
        ("timm/resnet18.a1_in1k", 11_689_512),
    ],
)
def test_real_models(name, parameters):
    model = sw.load(name, revision="main")
    stored = load_file(model.path / "model.safetensors")
    keys = [key for layer in model.layers.values() for key in layer.keys or [layer.name]]
    assert (model.total_parameters, sorted([*keys, *model.extras])) == (parameters, sorted(stored))
    assert (model.module is None) == name.startswith("timm/")
    if model.module is not None:
        live = sw.load(type(model.module).from_pretrained(model.path))
        assert facts(model) == facts(live)
        assert all(torch.equal(layer.read(), live.layers[key].read()) for key, layer in model.layers.items())
    if "gpt2" in name:
        assert sw.load(stored).total_parameters == parameters


@pytest.mark.filterwarnings("ignore:The export has no")
@pytest.mark.parametrize("case", ["gpt2", "vit", "wav2vec2", "mixtral"])
@pytest.mark.parametrize("compact", [False, True])
def test_exports_load_again(tmp_path, case, compact):
    CASES[case][0]().save_pretrained(tmp_path / "in")
    model = sw.load(tmp_path / "in")
    plan = sw.plan(model, sw.Recipe(0.3))
    plan.save(tmp_path / "out", compact=compact)
    again = sw.load(tmp_path / "out")
    assert (facts(again), again.structure) == (facts(model), model.structure)
    for name, layer in again.layers.items():
        torch.testing.assert_close(layer.read(), model.layers[name].read() * plan.mask(name))
