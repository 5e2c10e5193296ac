"""Beside a transformers that is too old to read a config. `make test-lowest` runs these with a real one."""

from importlib.metadata import version

import pytest
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.checkpoints.transformers_adapter import architecture

TOKENS = torch.arange(6)[None]


@pytest.fixture
def module():
    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=1)
    return transformers.GPT2LMHeadModel(config).eval()


@pytest.mark.parametrize("imitated", ["4.57.1", "5.0.0"])
def test_the_note_names_the_version(module, tmp_path, monkeypatch, imitated):
    installed = version("transformers") if version("transformers").startswith("4.") else imitated
    monkeypatch.setattr(architecture, "version", lambda name: installed)
    module.save_pretrained(tmp_path)
    model = sw.load(tmp_path)
    assert f"needs transformers 5.1 or later, and {installed} is installed" in model.notes[0]
    assert sw.plan(model, sw.Recipe()).pruned == sw.plan(module, sw.Recipe()).pruned


@pytest.mark.filterwarnings("ignore:.*tokenizer")
def test_a_live_module_is_pruned_and_exported(module, tmp_path):
    plan = sw.plan(module, sw.Recipe(score="wanda"), data={"input_ids": TOKENS})
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(plan.save(tmp_path))
    torch.testing.assert_close(reloaded(TOKENS).logits, plan.to_module()(TOKENS).logits)
    assert 0 < plan.measure() < 1
