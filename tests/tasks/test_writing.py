import torch

import sparsewidgets as sw
from sparsewidgets.tasks.writing import sampled
from tests.tasks import tiny


def test_sampling_follows_the_models_probabilities_and_leaves_the_random_state_alone(tmp_path):
    module, _ = tiny.saved("causal", tmp_path)
    model, state = sw.load(tmp_path), torch.get_rng_state()
    written = torch.tensor(sampled(model, torch.full((4000, 1), 2), 2, seed=0))
    assert torch.equal(torch.get_rng_state(), state)
    logits = module(torch.tensor([[2]])).logits[0, 0].detach()
    logits[module.config.eos_token_id] = -torch.inf
    torch.testing.assert_close(written[:, 0].bincount(minlength=51) / 4000, logits.softmax(0), atol=0.03, rtol=0)
    starts = torch.full((3, 1), 2)
    assert sampled(model, starts, 5, seed=0) == sampled(model, starts, 5, seed=0) != sampled(model, starts, 5, seed=1)
