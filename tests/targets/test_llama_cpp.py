"""GGUF files in the real llama.cpp, which has to be compiled. So all of these are left to `make test-hub`."""

import warnings

import numpy as np
import pytest
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.plans.plan import candidate_of
from sparsewidgets.running.runnable import opened

from .language_models import FAMILIES, TEXTS, saved, tokens

pytestmark = pytest.mark.hub

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SCALED = {"rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 32}
_LONG = {"long_factor": [1.0 + each for each in range(12)], "short_factor": [1.0] * 12, "partial_rotary_factor": 0.75}
_LOCAL = {"sliding_attention": {"rope_type": "default", "rope_theta": 100.0}}
SETTINGS = [
    ("llama", {"rope_parameters": {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **_SCALED}}),
    ("llama", {"attention_bias": True, "mlp_bias": True}),
    ("qwen3", {"rope_parameters": {"rope_type": "yarn", "attention_factor": 1.3, **_SCALED}}),
    (
        "phi3",
        {"original_max_position_embeddings": 32, "rope_parameters": {"rope_type": "longrope", **_SCALED, **_LONG}},
    ),
    ("gemma2", {"final_logit_softcapping": 5.0, "attn_logit_softcapping": 2.0}),
    ("gemma3_text", {"rope_parameters": {"full_attention": {"rope_type": "linear", "factor": 8.0}, **_LOCAL}}),
]


@pytest.fixture
def running():
    """Opens a file with a cache of float32, so that only the weights are rounded."""
    llama_cpp, models = pytest.importorskip("llama_cpp"), []

    def run(path):
        models.append(llama_cpp.Llama(str(path), n_ctx=128, logits_all=True, type_k=0, type_v=0, verbose=False))
        return models[-1]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of too little calibration
        yield run
    for each in models:
        each.close()


def distance(model, module, row):
    model.reset()
    model.eval(row.tolist())
    with torch.no_grad():
        wanted = module(row[None]).logits[0]
    return float((torch.tensor(np.array(model.scores[: len(row)])) - wanted).norm() / wanted.norm())


@pytest.mark.parametrize(("family", "options"), [*((each, {}) for each in FAMILIES), *SETTINGS])
def test_llama_cpp_gives_the_logits_of_torch(running, tmp_path, family, options):
    source = saved(tmp_path, family, **options)
    narrowing = sw.plan(source, sw.Recipe(0.45, pattern="structured"), data=[tokens()])
    for plan in narrowing.at(0), narrowing:
        file = candidate_of(plan, "gguf").runnable()
        model = running(file.path)
        assert distance(model, plan.to_module(), tokens()[0]) < 0.002
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(source), [text.strip() for text in TEXTS]
    assert [model.tokenize(text.encode()) for text in texts] == tokenizer(texts).input_ids


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8", "q4_0", "iq4_nl"])
def test_llama_cpp_reads_codes_and_their_padding(running, tmp_path, precision):
    recipe = sw.Recipe(0.45, pattern="structured:32", precision=precision)
    file = candidate_of(sw.plan(saved(tmp_path, "qwen3"), recipe, data=[tokens()]), "gguf").runnable()
    with opened(file) as module:  # llama.cpp rounds the activations to 8 bits too
        assert distance(running(file.path), module, tokens()[0]) < 0.04


def test_a_real_model_chats_and_is_timed(running, tmp_path):
    dense = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    tokenizer, question = transformers.AutoTokenizer.from_pretrained(SMOL), "What is the capital of France?"
    turns = [{"role": "user", "content": question}]
    texts = [*TEXTS, "a  1\n\n2. b", tokenizer.apply_chat_template(turns, tokenize=False)]
    row = torch.tensor(tokenizer(texts[-1]).input_ids)
    sw.plan(dense, sw.Recipe(0, precision="fp16"), data=[row[None]]).save(tmp_path, format="gguf")
    model = running(tmp_path / "model.gguf")
    assert [model.tokenize(text.encode(), special=True) for text in texts] == tokenizer(texts).input_ids
    assert distance(model, dense, row) < 0.005
    (reply,) = model.create_chat_completion(turns, temperature=0, max_tokens=60)["choices"]
    assert ("Paris" in reply["message"]["content"], reply["finish_reason"]) == (True, "stop")
    assert "tokens a second" in (tmp_path / "README.md").read_text()


def test_a_file_that_llama_cpp_refuses_gives_an_error(running, tmp_path):
    candidate = candidate_of(sw.plan(saved(tmp_path), sw.Recipe(0), data=[tokens()]), "gguf")
    path = candidate.runnable().path
    path.write_bytes(path.read_bytes()[:-4096])
    with pytest.raises(sw.Error, match=r"llama\.cpp cannot run model\.gguf: .*corrupted"):
        candidate.time()
