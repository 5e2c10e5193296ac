import copy
import io
import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import sparsewidgets as sw


def descent(*values, scaler=None, dtype=torch.float32, lr=1.0, **options):
    weights = [torch.tensor([value], dtype=dtype, requires_grad=True) for value in values]
    return weights, sw.MixedPrecision(torch.optim.SGD(weights, lr=lr), scaler, **options)


def push(mixed, weights, *gradients):
    mixed.backward(sum(weight.float() * gradient for weight, gradient in zip(weights, gradients, strict=True)))
    return mixed.step()


@pytest.mark.parametrize(("clip", "accumulate", "growth"), [(None, 1, 2.0), (0.3, 1, 1.7), (0.3, 3, 2.0)])
def test_weights_equal_those_of_a_grad_scaler_loop(device, clip, accumulate, growth):
    ours = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4)).to(device)
    theirs = copy.deepcopy(ours)
    settings = {"init_scale": 2.0**24, "growth_interval": 3, "growth_factor": growth}
    real, optimizer = torch.amp.GradScaler(device, **settings), torch.optim.Adam(theirs.parameters())
    mixed = sw.MixedPrecision(
        torch.optim.Adam(ours.parameters()), sw.LossScaler(**settings), clip_norm=clip, accumulate=accumulate
    )
    for batch in range(1, 30 * accumulate + 1):
        x, y = torch.randn(16, 8, device=device), torch.randint(4, (16,), device=device)
        with torch.autocast(device, torch.float16):
            our_loss, their_loss = (nn.functional.cross_entropy(module(x), y) for module in (ours, theirs))
        mixed.backward(our_loss)
        mixed.step()
        real.scale(their_loss / accumulate).backward()
        if batch % accumulate == 0:
            real.unscale_(optimizer)
            if clip:
                nn.utils.clip_grad_norm_(theirs.parameters(), clip)
            real.step(optimizer)
            real.update()
            optimizer.zero_grad()
    assert 3 < mixed.scaler.overflows < 20
    assert mixed.scaler.scale == real.get_scale()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("gradients", "scale", "expected"), [((3, 4), 1024, [0.6, 0.8]), ((3e19, 3e19), 1, [0.5**0.5] * 2)]
)
def test_clipping_is_by_one_unscaled_norm_that_cannot_overflow(gradients, scale, expected):
    weights, mixed = descent(0, 0, scaler=sw.LossScaler(init_scale=scale), clip_norm=1)
    assert push(mixed, weights, *gradients)
    assert [-weight.item() for weight in weights] == pytest.approx(expected)
    assert mixed.grad_norm == pytest.approx(math.hypot(*gradients))


@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_one_bad_micro_batch_drops_its_whole_window(bad):
    weights, mixed = descent(0, accumulate=4)
    assert [push(mixed, weights, gradient) for gradient in (1, bad, 1, 1)] == [False] * 4
    assert (mixed.applied, weights[0].item(), mixed.scaler.scale, mixed.scaler.overflows) == (False, 0, 2**15, 1)
    assert [(push(mixed, weights, gradient), mixed.applied)[1] for gradient in (1, 2, 3, 6)] == [None] * 3 + [True]
    assert weights[0].item() == -3


def test_a_short_last_window_is_averaged_over_what_it_has():
    weights, mixed = descent(0, accumulate=4)
    push(mixed, weights, 1), push(mixed, weights, 5)
    assert [mixed.flush(), mixed.flush(), weights[0].item()] == [True, False, -3]


def test_hooks_see_unscaled_gradients_of_applied_steps_before_clipping():
    weights, mixed = descent(0, 0, clip_norm=4)
    seen = []
    remove = mixed.on_gradients(lambda: (seen.append(weights[0].grad.item()), weights[0].grad.zero_()))
    push(mixed, weights, math.inf, 1), push(mixed, weights, 100, 3)
    assert (seen, mixed.grad_norm, weights[1].item()) == ([100], 3, -3)
    remove()
    push(mixed, weights, 2, 0)
    assert (seen, weights[0].grad.item()) == ([100], 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_weights_are_updated_in_float32_and_resume_exactly(dtype):
    weights, mixed = descent(1, scaler=sw.LossScaler(init_scale=8), dtype=dtype, lr=2**-13)
    push(mixed, weights, 1)
    assert weights[0].item() == 1
    file = io.BytesIO()
    torch.save(mixed.state_dict(), file)
    weights, mixed = descent(1, dtype=dtype, lr=2**-13)
    mixed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    mixed = sw.MixedPrecision(mixed.optimizer, mixed.scaler)
    for _ in range(63):
        push(mixed, weights, 1)
    assert weights[0].item() == mixed.master(weights[0]).item() == 1 - 2**-7
    weights[0].detach().zero_()
    push(mixed, weights, 1)
    assert weights[0].item() == -(2**-13)


def test_sparse_gradients():
    table = nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    mixed = sw.MixedPrecision(torch.optim.SGD(table.parameters(), lr=1))
    mixed.backward(table(torch.tensor([2, 2])).sum())
    mixed.step()
    assert (table.weight.flatten().tolist(), mixed.grad_norm) == ([0, 0, -2], 2)


@pytest.mark.parametrize(
    ("scaler", "gradient"),
    [(sw.LossScaler(init_scale=2**-128), 1), (sw.LossScaler("fairseq", init_scale=2e-4), math.nan)],
)
def test_a_collapse_leaves_the_weights_unharmed(scaler, gradient):
    weights, mixed = descent(7, scaler=scaler)
    with pytest.raises(sw.ScaleCollapse):
        push(mixed, weights, gradient)
    assert (weights[0].item(), mixed.history["collapsed"].tolist()) == (7, [True])


def test_statistics_history_and_log():
    logged = []
    weights, mixed = descent(0, 0, log=SimpleNamespace(add_scalar=lambda *entry: logged.append(entry)))
    for gradients in ((3, 4), (math.inf, 0), (0, 1)):
        push(mixed, weights, *gradients)
    found = mixed.statistics
    assert (found.scale, found.overflows, found.applied_steps, found.scale_changes) == (2**15, 1, 2, 1)
    assert (found.mean_grad_norm, found.is_stable, found.memory_saved, found.master_copy_cost) == (3, False, 4, 8)
    assert mixed.history[["step", "overflow", "scale"]].values.tolist() == [[0, 0, 2**16], [1, 1, 2**15], [2, 0, 2**15]]
    assert [entry[1:] for entry in logged if entry[0] == "precision/grad_norm"] == [(5, 0), (1, 2)]
    assert ("precision/loss_scale", 2**15, 1) in logged


def test_misuse():
    weights, mixed = descent(0)
    with pytest.raises(sw.Error, match="backward"):
        mixed.step()
    with pytest.raises(sw.Error, match="one value"):
        mixed.backward(weights[0].detach())
    mixed.backward(weights[0].sum())
    with pytest.raises(sw.Error, match="Call step"):
        mixed.backward(weights[0].sum())
    with pytest.raises(sw.Error, match="flush"):
        mixed.state_dict()
    for options in ({"clip_norm": 0}, {"accumulate": 0}, {"log": "runs"}, {"scaler": torch.amp.GradScaler("cpu")}):
        with pytest.raises(sw.Error, match=next(iter(options))):
            descent(0, **options)
