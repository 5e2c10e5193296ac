import copy
import gc
import math
import pickle

import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import sparsewidgets as sw

INPUTS = torch.randn(4, 3, 8, generator=torch.Generator().manual_seed(0))


class Fault(nn.Module):
    """Multiplies the values, or only their gradient."""

    forward_factor = backward_factor = 1.0

    def forward(self, x):
        x = x * self.forward_factor
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient * self.backward_factor)
        return x + 0


def network():
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), block, Fault(), nn.Linear(8, 2))


class Loop:
    def __init__(self, module, kind="GradScaler", scale=64.0, *, accumulate=1, watched=True):
        self.module, self.accumulate, self.norms = module, accumulate, []
        self.optimizer = torch.optim.Adam(module.parameters(), 1e-2, fused=kind == "fused")
        if kind == "MixedPrecision":
            scaler = sw.LossScaler(init_scale=scale, growth_interval=3)
            self.scaler = sw.MixedPrecision(self.optimizer, scaler, clip_norm=0.1, accumulate=accumulate)
        else:
            self.scaler = torch.amp.GradScaler("cpu", scale, growth_interval=3, enabled=kind != "disabled")
        self.watch = sw.ScalerWatch(module, self.scaler) if watched else None

    def run(self, batches=1, factor=1.0):
        for batch in range(1, batches + 1):
            with torch.autocast("cpu", torch.float16):
                loss = self.module(INPUTS).float().square().mean() * factor
            if isinstance(self.scaler, sw.MixedPrecision):
                self.scaler.backward(loss)
                self.scaler.step()
            else:
                self.scaler.scale(loss).backward()
                if not batch % self.accumulate:
                    self.scaler.unscale_(self.optimizer)
                    self.norms.append(float(nn.utils.clip_grad_norm_(self.module.parameters(), 0.1)))
                    self.scaler.step(self.optimizer)
                    self.scaler.update()
                    self.optimizer.zero_grad()
            if self.watch:
                self.watch.step(loss)
        return self


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("kind", ["GradScaler", "fused", "MixedPrecision"])
def test_it_changes_no_bit_and_records_what_the_loop_did(kind, accumulate):
    results = []
    for watched in (False, True):
        loop = Loop(network(), kind, 2.0**19, accumulate=accumulate, watched=watched).run(12 * accumulate)
        with torch.no_grad():
            results.append([loop.module.state_dict(), loop.module.eval()(INPUTS), torch.get_rng_state()])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    history = loop.watch.history
    assert (len(history), 0 < history["overflow"].sum() < 12) == (12, True)
    assert history["module"].notna().tolist() == history["overflow"].tolist()
    if kind == "MixedPrecision":
        pd.testing.assert_frame_equal(history.drop(columns=["module", "direction", "nan_norm"]), loop.scaler.history)
        return
    finite = [norm if math.isfinite(norm) else math.nan for norm in loop.norms]
    assert history["grad_norm"].tolist() == pytest.approx(finite, rel=1e-5, nan_ok=True)
    assert history["overflow"].tolist() == list(map(math.isnan, finite))
    assert history["scale"].iloc[-1] == loop.scaler.get_scale()


@pytest.mark.parametrize("kind", ["GradScaler", "MixedPrecision", "disabled"])
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_one_bad_step_is_traced_to_its_module(kind, direction):
    loop = Loop(network(), kind).run(2)
    assert loop.watch.first_overflow is None
    setattr(loop.module[3], f"{direction}_factor", math.inf)
    assert loop.run().watch.first_overflow == sw.Overflow(2, "3", direction, 1 if kind == "disabled" else 64)
    assert f"'3', in the {direction} pass" in sw.diagnose(loop.watch.history).text


def test_the_loss_and_a_weights_own_gradient_can_be_the_origin():
    loop = Loop(network()).run(factor=math.nan)
    assert loop.run(factor=1e9).watch.history[["module", "direction"]].values.tolist() == [
        ["(loss)", "forward"],
        ["(loss)", "backward"],
    ]
    module = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    module[0].bias.data.fill_(2000)
    assert Loop(module, scale=1.0).run().watch.first_overflow == sw.Overflow(0, "1", "backward", 1)


def test_a_mask_of_infinities_is_not_blamed():
    class Mask(nn.Module):
        def forward(self, x):
            return x.masked_fill(torch.arange(8) > 3, -math.inf)

    loop = Loop(nn.Sequential(nn.Linear(8, 8), Mask(), nn.Softmax(-1), Fault())).run()
    loop.module[3].forward_factor = math.inf
    assert loop.run().watch.first_overflow.module == "3"


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing(reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=reentrant)

    loop = Loop(Checkpointed(nn.Linear(8, 8), network())).run()
    loop.module[1][3].backward_factor = math.inf
    assert loop.run().watch.first_overflow.module == "1.3"
    assert loop.watch.history["grad_norm"][0] == pytest.approx(loop.norms[0], rel=1e-5)


def test_a_scaler_that_is_loaded_later_or_sinks_to_zero():
    loop = Loop(network())
    loop.scaler.load_state_dict(torch.amp.GradScaler("cpu", 8.0).state_dict())
    assert loop.run().watch.history[["overflow", "scale_before"]].values.tolist() == [[False, 8]]
    loop.scaler.update(2.0**-148)
    assert loop.run(4, math.nan).watch.history["overflow"].tolist() == [False, *[True] * 4]


def test_it_leaves_nothing_behind():
    module, hooks = network(), nn.modules.module._global_forward_hooks
    gc.collect()
    known = len(hooks)
    first = Loop(module).run()
    second = Loop(module).run()
    with pytest.raises(sw.Error, match="a newer one"):
        first.run()
    assert not any(part._forward_hooks for part in pickle.loads(pickle.dumps(copy.deepcopy(module))).modules())
    assert len(hooks) == known + 1
    second.watch.close()
    assert (len(hooks), len(second.watch.history)) == (known, 1)
    sw.ScalerWatch(module, second.scaler)
    assert len(hooks) == known


def test_a_step_without_a_backward_pass_has_no_norm():
    loop = Loop(network(), "disabled").run(6)
    for _ in range(3):
        loop.watch.step(loop.module(INPUTS).square().mean())
    assert loop.watch.history["grad_norm"].isna().tolist() == [False] * 6 + [True] * 3
    assert (loop.watch.first_overflow, sw.diagnose(loop.watch.history).kind) == (None, "healthy")


def test_where_no_module_is_seen_to_run_it_records_the_rest_and_says_so():
    layer, scaler = nn.Linear(8, 1), torch.amp.GradScaler("cpu", 4.0)
    optimizer, watch = torch.optim.SGD(layer.parameters()), sw.ScalerWatch(layer, scaler)

    def step(factor):
        optimizer.zero_grad()
        scaler.scale(loss := layer.forward(torch.zeros(8)).sum() * factor).backward()
        scaler.step(optimizer), scaler.update(), watch.step(loss)

    step(3.0)
    with pytest.warns(UserWarning, match="torch.compile"):
        step(math.nan)
    assert (watch.history["grad_norm"][0], watch.history["overflow"].tolist()) == (3, [False, True])


def test_mistakes():
    with pytest.raises(sw.Error, match="enabled=False"):
        sw.ScalerWatch(network(), sw.LossScaler())
    with pytest.raises(sw.Error, match="one value"):
        Loop(network()).watch.step(torch.ones(2))


def test_a_loss_scaler_goes_on_where_a_grad_scaler_stood():
    loop, ours = Loop(network(), scale=2.0**18).run(7), sw.LossScaler("megatron")
    ours.load_state_dict(loop.scaler.state_dict())
    for row in loop.run(12).watch.history[7:].itertuples():
        ours.update(row.overflow)
        assert ours.scale == row.scale
    with pytest.raises(sw.Error, match="not enabled"):
        ours.load_state_dict(torch.amp.GradScaler(enabled=False).state_dict())
