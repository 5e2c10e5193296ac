"""GGUF files, read back by the gguf package and by transformers. test_llama_cpp.py runs them in llama.cpp."""

import sys
import warnings

import gguf
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Regex, normalizers, pre_tokenizers

import sparsewidgets as sw
from sparsewidgets.plans.plan import candidate_of
from sparsewidgets.running.runnable import opened
from sparsewidgets.targets.gguf.vocabulary import vocabulary_of
from sparsewidgets.targets.table import TARGETS

from .language_models import CHAT, FAMILIES, TEXTS, VOCABULARY, byte_level, saved, sentencepiece, tokens

GGUF = TARGETS["gguf"]


@pytest.fixture(autouse=True)
def without_llama_cpp(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("private") / "llama")


def exported(source, folder, recipe=None, **options):
    plan = sw.plan(source, recipe or sw.Recipe(0), **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plan.save(folder, format="gguf")
    assert GGUF.looked_up_size(candidate_of(plan, "gguf").cut) == (folder / "model.gguf").stat().st_size
    return plan, " ".join(str(each.message) for each in caught)


def read(folder):
    reader = gguf.GGUFReader(folder / "model.gguf")
    return {key: each.contents() for key, each in reader.fields.items()}, {each.name: each for each in reader.tensors}


def values(tensor):
    return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))


def by_transformers(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, gguf_file="model.gguf", dtype=torch.float32)


@torch.no_grad()
def logits(module):
    return module(tokens(1)).logits


def measured_logits(plan):
    with opened(candidate_of(plan, "gguf").runnable()) as module:
        return logits(module)


def close(first, second):
    torch.testing.assert_close(first, second, atol=2e-3, rtol=0)


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "gemma"])  # transformers does not read that
def test_transformers_reads_the_same_model(family, tmp_path):
    # It takes Qwen3's head size, and several of Gemma's settings, from its own defaults.
    source = saved(tmp_path / "source", family, **{"head_dim": 128} if family == "qwen3" else {})
    exported(source, tmp_path / "out")
    dense, found = sw.load(source).to_module(), by_transformers(tmp_path / "out")
    torch.testing.assert_close(found.state_dict(), dense.state_dict())
    if not family.startswith("gemma"):
        close(logits(found), logits(dense))


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_transformers_reads_the_same_tokenizer(family, tmp_path):
    tokenizer = byte_level(pre_tokenizers.ByteLevel(add_prefix_space=False)) if family == "llama" else sentencepiece()
    exported(saved(tmp_path / "source", family, tokenizer), tmp_path / "out")
    found = transformers.AutoTokenizer.from_pretrained(tmp_path / "out", gguf_file="model.gguf")
    texts = [text.strip() for text in TEXTS]
    assert found(texts, add_special_tokens=False).input_ids == tokenizer(texts, add_special_tokens=False).input_ids
    assert read(tmp_path / "out")[0]["tokenizer.ggml.add_bos_token"] == (family == "mistral")


@pytest.mark.parametrize(
    ("precision", "kind", "error"),
    [
        ("fp16", "F16", 0.001),
        ("bf16", "BF16", 0.003),
        ("int8", "Q8_0", 0.007),
        ("q4_0", "Q4_0", 0.1),
        ("int4", "IQ4_NL", 0.09),
    ],
)
def test_what_is_measured_is_what_the_file_holds(llama, tmp_path, precision, kind, error):
    plan, _ = exported(llama, tmp_path, sw.Recipe(0, precision=precision, exclude="*.2.mlp.*"))
    types = {name: each.tensor_type.name for name, each in read(tmp_path)[1].items()}
    is_rounded = "16" not in kind
    assert (types["blk.0.attn_q.weight"], types["output_norm.weight"]) == (kind, "F32")
    assert types["token_embd.weight"] == ("Q8_0" if is_rounded else kind)
    assert types["blk.2.ffn_up.weight"] == ("F16" if is_rounded else kind)
    assert "output.weight" not in types
    found, dense = by_transformers(tmp_path), sw.load(llama).state_dict()
    close(measured_logits(plan), logits(found))
    assert max(float((own - dense[name]).norm() / own.norm()) for name, own in found.state_dict().items()) < error


def test_repair_rounds_onto_the_files_grid(llama, tmp_path):
    plans = [sw.plan(llama, sw.Recipe(0, precision="int4", repair=each), data=[tokens(32)]) for each in (False, True)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain, repaired = (each.measure(format="gguf") for each in plans)
    assert plain < repaired < 1


def test_a_masked_model_keeps_its_zeros(llama, tmp_path):
    plan, warned = exported(llama, tmp_path, sw.Recipe(0.5, precision="int4"))
    tensor = read(tmp_path)[1]["blk.1.ffn_up.weight"]
    assert tensor.tensor_type.name == "Q4_0"
    assert not values(tensor)[~plan.mask("model.layers.1.mlp.up_proj.weight")].any()
    assert "neither smaller nor faster" in warned
    with pytest.raises(sw.Error, match="no level for 0"):
        sw.plan(llama, sw.Recipe(0.5, precision="iq4_nl")).save(tmp_path / "other", format="gguf")


def test_the_folder_has_only_the_file_and_its_papers(llama, tmp_path):
    source = saved(tmp_path / "private", eos_token_id=[0, 2, 1])
    (source / "LICENSE").write_text("Be kind.")
    exported(source, out := tmp_path / "out", data=[tokens()])
    names = {each.name for each in out.iterdir()}
    assert names == {"LICENSE", "README.md", "masks.sparsewidgets", "model.gguf", "recipe.json"}
    assert b"private" not in (out / "model.gguf").read_bytes()
    settings, card = read(out)[0], (out / "README.md").read_text()
    assert [settings[f"tokenizer.ggml.{each}_token_id"] for each in ("eos", "eot", "eom")] == [2, 1, 0]
    assert (settings["tokenizer.chat_template"], settings["tokenizer.ggml.pre"]) == (CHAT, "smollm")
    assert len(settings["tokenizer.ggml.tokens"]) == VOCABULARY
    assert all(each in card for each in ("llama-cli", "ollama create", "Llama(", "speed was not measured"))


def test_compare_reads_a_file_and_makes_up_no_speed(llama, tmp_path):
    plan, _ = exported(llama, tmp_path / "out", sw.Recipe(0, precision="int4"), data=[tokens()])
    row = sw.compare({"dense": llama, "file": tmp_path / "out"}, data=[tokens()]).loc["file"]
    assert row["metric"] == pytest.approx(plan.measure(format="gguf"), abs=1e-4)
    assert np.isnan(row["speed"])
    with pytest.raises(sw.Error, match="pip install llama-cpp-python"):
        candidate_of(plan, "gguf").time()


def test_compare_refuses_a_file_that_transformers_would_misread(tmp_path):
    source = saved(tmp_path / "source", rope_parameters={"rope_type": "linear", "rope_theta": 500.0, "factor": 4.0})
    exported(source, tmp_path / "out")
    with pytest.raises(sw.Error, match=r"leave out .*rope\.scaling"):
        sw.compare({"dense": source, "file": tmp_path / "out/model.gguf"}, data=[tokens()])


def test_the_blocks_of_a_llama_may_differ(llama, tmp_path):
    recipe = sw.Recipe(0, pattern="width", pins={"*.0.mlp.*": 0.5, "*.1.mlp.*": 0.25}, precision="int8")
    _, warned = exported(llama, tmp_path, recipe)
    settings, tensors = read(tmp_path)
    assert settings["deci.feed_forward_length"] == [96, 144, 192]
    assert [tensors[f"blk.{each}.ffn_down.weight"].tensor_type.name for each in range(3)] == ["Q8_0", "F16", "Q8_0"]
    assert "1 layer cannot be rounded" in warned


@pytest.mark.parametrize(
    ("family", "pattern", "pins"),
    [("phi3", "width", {"*.0.mlp.*": 0.5}), ("phi3", "heads", {"*.1.*": 0.5}), ("qwen2", "heads", {"*.1.*": 0.5})],
)
def test_other_shapes_are_filled_up_with_zeros(tmp_path, family, pattern, pins):
    source = saved(tmp_path / "source", family, num_attention_heads=8)
    recipe = sw.Recipe(0, pattern=pattern, pins=pins, score="magnitude", allocation="uniform", repair=False)
    plan, warned = exported(source, tmp_path / "out", recipe)
    wanted = logits(plan.to_module())
    close(logits(by_transformers(tmp_path / "out")), wanted)
    close(measured_logits(plan), wanted)
    assert "zeros that fill it up" in warned


def test_removed_blocks_leave_no_gap(llama, tmp_path):
    plan, _ = exported(llama, tmp_path, sw.Recipe(0, pattern="depth", pins={"model.layers.1.*": 1}), data=[tokens()])
    assert read(tmp_path)[0]["llama.block_count"] == 2
    close(logits(by_transformers(tmp_path)), logits(plan.to_module()))


@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "phi3"])
def test_a_suited_recipe_needs_no_padding_and_is_all_rounded(family, tmp_path):
    model = sw.load(saved(tmp_path, family))
    recipe = GGUF.suited(sw.Recipe(pattern="structured", precision="int4"), model)
    plan = sw.plan(model, recipe, data=[tokens()])
    cuts = [candidate_of(plan.at(each / 10), "gguf").cut for each in range(10)]
    assert [GGUF.warnings(cut) for cut in cuts] == [[]] * 10
    assert GGUF.looked_up_size(cuts[-1]) < 0.7 * GGUF.looked_up_size(cuts[0])


def test_a_window_that_llama_cpp_lacks_limits_the_context(tmp_path):
    _, warned = exported(saved(tmp_path / "source", "mistral", sliding_window=48), tmp_path / "out")
    assert read(tmp_path / "out")[0]["llama.context_length"] == 48
    assert "no sliding window" in warned


@pytest.mark.parametrize(
    ("family", "options", "named"),
    [
        ("gpt_neox", {}, "GPTNeoXForCausalLM"),
        ("llama", {"hidden_act": "relu"}, "hidden_act of 'relu'"),
        ("llama", {"vocab_size": 320}, "more tokens than its 320 embeddings"),
        ("qwen2", {"head_dim": 64}, "head_dim is 64"),
        ("qwen2", {"rope_parameters": {"rope_type": "yarn", "factor": 2.0, "beta_fast": 8}}, "beta_fast of 8"),
        ("qwen3", {"attention_bias": True}, "q_proj.bias"),
        ("gemma2", {"query_pre_attn_scalar": 8}, "query_pre_attn_scalar of 8"),
        ("gemma2", {"tie_word_embeddings": False}, "lm_head.weight"),
        ("gemma2", {"layer_types": ["full_attention"] * 3}, "layer_types"),
    ],
)
def test_what_the_file_cannot_say_is_declined_by_name(tmp_path, family, options, named):
    with pytest.raises(sw.Error, match=named):
        sw.plan(saved(tmp_path / "source", family, **options), sw.Recipe(0)).save(tmp_path / "out", format="gguf")
    assert not (tmp_path / "out").exists()


def test_a_model_without_a_tokenizer_is_declined(llama, tmp_path):
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sw.load(llama).config | {"_name_or_path": ""}))
    with pytest.raises(sw.Error, match="no tokenizer"):
        sw.plan(module, sw.Recipe(0)).save(tmp_path, format="gguf")


def test_tokens_that_were_added_need_the_users_tokenizer(llama, tmp_path):
    module, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(llama), byte_level()
    tokenizer.add_tokens([f"<new{each}>" for each in range(60)])
    module.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    assert "If you added tokens" in exported(module, tmp_path / "own")[1]
    examples = sw.Examples([f"{each} {TEXTS[0]}" for each in range(20)], processor=tokenizer)
    assert "If you added tokens" not in exported(module, tmp_path / "given", data=examples)[1]
    assert read(tmp_path / "given")[0]["tokenizer.ggml.tokens"][-1] == "<new59>"


def test_tokenizers_are_known_by_their_rules():
    def split(pattern):
        steps = [pre_tokenizers.Split(Regex(pattern), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
        return byte_level(pre_tokenizers.Sequence(steps))

    qwen = transformers.models.qwen2.tokenization_qwen2.PRETOKENIZE_REGEX
    assert vocabulary_of(split(qwen), VOCABULARY, []).values["tokenizer.ggml.pre"] == "qwen2"
    lowering, own = byte_level(), sentencepiece()
    lowering.backend_tokenizer.normalizer = normalizers.Lowercase()
    one_way = transformers.LlamaTokenizer(own.get_vocab(), [("a", "n"), ("an", "d")])
    for tokenizer, named in (split(r"\w+"), "pre-tokenizer"), (lowering, "Lowercase"), (one_way, "merges"):
        with pytest.raises(sw.Error, match=named):
            vocabulary_of(tokenizer, VOCABULARY, [])
