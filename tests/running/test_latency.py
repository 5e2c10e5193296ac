"""What is timed, and how many copies that takes. No test depends on how long anything takes."""

import gc
import weakref

import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw
from sparsewidgets.running.latency import Timing, timings


def test_one_copy_at_a_time_is_open_beside_a_live_module():
    alive, counts = weakref.WeakSet(), []

    class Counted(nn.Linear):
        def forward(self, inputs):
            if self not in alive:
                gc.collect(1)
                alive.add(self)
                counts.append(len(alive))
            return super().forward(inputs)

    dense = sw.load(Counted(4, 4))
    found = timings([dense, sw.load(sw.plan(dense, sw.Recipe(0.5))), dense], torch.ones(2, 4))
    assert set(counts) == {1}
    assert [(each.unit, each.where) for each in found] == [("batch", "on the CPU")] * 3
    assert (found[0].speed, found[0].spread, found[0].tokens_per_second) == (1, 0, None)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_a_text_generator_is_timed_by_writing_with_its_cache(kind):
    if kind == "gpt2":
        config = transformers.GPT2Config(vocab_size=16, n_positions=12, n_embd=8, n_layer=1, n_head=1, eos_token_id=1)
        module = transformers.GPT2LMHeadModel(config)
    else:
        sizes = {"vocab_size": 16, "d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
        module = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, decoder_start_token_id=0))
    module.generation_config.eos_token_id = list(range(16))
    rows, state = [], torch.get_rng_state()
    module.lm_head.register_forward_pre_hook(lambda _, inputs: rows.append(inputs[0].shape[:2]))
    _, timing = timings([sw.load(module)] * 2, {"input_ids": torch.ones(4, 12, dtype=torch.int64)})
    assert set(rows) == {(1, 1)}
    assert len(rows) % 9 == 0
    assert timing.tokens_per_second == 1 / timing.seconds
    assert torch.equal(state, torch.get_rng_state())


def test_a_generator_that_cannot_write_is_timed_by_its_batch():
    class Silent(transformers.GPT2LMHeadModel):
        def generate(self, **options):
            raise ValueError("It needs more.")

    model = sw.load(Silent(transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=1)))
    assert timings([model, model], torch.ones(1, 4, dtype=torch.int64))[1].unit == "batch"


def test_a_timing_says_what_was_timed_and_where():
    timing = Timing(0.008, 4, 0.1, "token", "the CPU", "cuda:0")
    assert (timing.rate, timing.where) == ("125 tokens a second", "on the CPU, and the dense model on cuda:0")
    assert Timing(0.0123, 1, 0).rate == "12.3 ms a batch"
