"""Padded batches give what the same samples give one by one."""

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import sparsewidgets as sw

SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 40}
RECIPE = sw.Recipe(0.6, score="wanda")


def sentences(*lengths):
    return [torch.randint(3, 40, (length,)) for length in lengths]


def padded(samples, side="right"):
    tokens = pad_sequence(samples, batch_first=True, padding_side=side)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long()}


def assert_alike(module, batch, singles):
    found, expected = (sw.plan(module, RECIPE, data=data) for data in (batch, singles))
    assert all(torch.equal(found.mask(name), expected.mask(name)) for name in found.layers.index)
    assert found.measure() == pytest.approx(expected.measure(), abs=1e-6)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_padding_counts_nowhere(kind, side):
    module = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **SMALL))
    samples = sentences(12, 2, 3, 2)
    assert_alike(module, padded(samples, side), [{"input_ids": sample[None]} for sample in samples])


def test_a_decoders_padding_is_its_own():
    config = transformers.T5Config(
        vocab_size=40, d_model=16, d_kv=8, d_ff=24, num_layers=1, num_heads=2, decoder_start_token_id=0
    )
    samples, targets = sentences(9, 2, 4), sentences(3, 9, 1)
    batch = padded(samples) | {"labels": pad_sequence(targets, batch_first=True, padding_value=-100)}
    singles = [{"input_ids": a[None], "labels": b[None]} for a, b in zip(samples, targets, strict=True)]
    assert_alike(transformers.T5ForConditionalGeneration(config), batch, singles)


class OneLength(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 4)

    def forward(self, input_ids, attention_mask):
        return self.fc(input_ids.float() * attention_mask)


def test_a_model_that_needs_its_padding_keeps_it():
    module, batch = OneLength(), padded(sentences(5, 3))
    scores = module.fc.weight.abs() * batch["input_ids"].float().norm(dim=0)
    plan = sw.plan(module, sw.Recipe(0.5, score="wanda"), data=batch)
    assert torch.equal(plan.mask("fc.weight"), scores > scores.median())
    assert 0 < plan.measure() < 1
