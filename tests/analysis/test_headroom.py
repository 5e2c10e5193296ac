import copy
import gc
import math
import pickle
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sparsewidgets as sw
from sparsewidgets.analysis.survey import Census
from sparsewidgets.numerics.formats import FORMATS, limits

BATCH = (torch.randn(16, 8, generator=torch.Generator().manual_seed(0)), torch.arange(16) % 3)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 3))


def by_hand(module, scale):
    """Every output and gradient, by the table's first three columns."""
    module, values, outputs = copy.deepcopy(module), BATCH[0], {}
    for name, part in module.named_children():
        outputs[name] = values = part(values)
        values.retain_grad()
    (nn.functional.cross_entropy(values, BATCH[1]) * scale).backward()
    outputs["(model)"] = values
    return (
        {(name, "forward", "output"): each.detach() for name, each in outputs.items()}
        | {(name, "backward", "output"): each.grad for name, each in outputs.items()}
        | {(name[0], "backward", name[2:]): each.grad for name, each in module.named_parameters()}
    )


@given(st.sampled_from(list(FORMATS)), st.integers(-20, 20), st.integers(0, 2**16))
def test_a_census_counts_what_a_cast_does(format, octaves, seed):
    edges = torch.tensor(limits(format)) * 2.0**-octaves
    edges = edges[edges.isfinite() & (edges > 1e-37) & (torch.tensor(limits(format)) > 1e-37)]  # no subnormal float32
    spread = (torch.randn(500, generator=torch.Generator().manual_seed(seed)) * 10).exp2()
    values = torch.cat([spread, -spread, edges, edges.nextafter(torch.tensor(0.0)), torch.zeros(3)])
    census, cast = Census(values), sw.cast(values * 2.0**octaves, format)
    assert (census.overflowed(format, octaves), census.lost(format, octaves)) == (cast.overflowed, cast.lost)


@pytest.mark.parametrize(("format", "scale"), [("fp16", 3e6), ("fp16", 2.0**-14), ("e4m3", 1), ("e5m2", 2.0**20)])
def test_every_row_is_what_torch_gives(format, scale):
    module = network()
    table, expected = sw.headroom(module, BATCH, format=format, scale=scale), by_hand(module, scale)
    assert len(table) == len(expected)
    for row in table.itertuples():
        values = expected[row.module, row.direction, row.tensor]
        cast, largest = sw.cast(values, format), float(values.abs().max())
        assert (row.largest, row.overflowed, row.lost, row.values) == (largest, cast.overflowed, cast.lost, cast.count)
        assert row.bits == pytest.approx(math.log2(torch.finfo(FORMATS[format].dtype).max / largest))
    order = table[(table["tensor"] == "output") & (table["module"] != "(model)")]["module"]
    assert "".join(order) == "0123443210"
    assert all(each.grad is None for each in module.parameters())


def test_a_real_fp16_pass_overflows_just_above_the_safe_scales():
    module = network()
    lowest, highest = sw.headroom(module, BATCH).attrs["safe_scales"]
    for scale, is_finite in [(highest, True), (2 * highest, False)]:
        half = copy.deepcopy(module).half()
        (nn.functional.cross_entropy(half(BATCH[0].half()).float(), BATCH[1]) * scale).backward()
        assert all(each.grad.isfinite().all() for each in half.parameters()) == is_finite
        assert (sw.headroom(module, BATCH, scale=scale).attrs["first_overflow"] is None) == is_finite
    for scale, is_kept in [(lowest, True), (lowest / 2, False)]:
        found = [each for key, each in by_hand(module, scale).items() if key[1] == "backward" and key[2] != "bias"]
        assert all(each[each.half() == 0].abs().sum() <= 0.01 * each.abs().sum() for each in found) == is_kept


def test_no_scale_helps_a_forward_overflow_a_nan_or_too_wide_a_spread():
    module = network().half()
    module[2].weight.data.fill_(3e4)
    table = sw.headroom(module, (BATCH[0].half(), BATCH[1]))
    assert (table.attrs["first_overflow"], table.attrs["safe_scales"]) == (("2", "forward"), None)
    assert "No loss scale can help: the output of '2' reaches" in table.attrs["verdict"]
    assert sw.headroom(module, BATCH, format="bf16").attrs["first_overflow"] is None
    table = sw.headroom(network(), BATCH, loss=lambda module, batch: (module(batch[0]) * 0).sum().sqrt())
    assert "the gradient at the output of '4' is not finite even in float32" in table.attrs["verdict"]
    (module := network())[4].weight.data.mul_(1e-13)
    assert "No single loss scale is safe" in sw.headroom(module, BATCH).attrs["verdict"]


def test_attention_scores_overflow_where_no_output_does():
    class Attention(nn.Linear):
        def forward(self, x):
            queries = super().forward(x)
            return (queries @ queries.T).softmax(-1) @ x

    torch.manual_seed(0)
    module, batch = nn.Sequential(Attention(8, 8), nn.Linear(8, 3)), (BATCH[0] * 400, BATCH[1])
    table, queries = sw.headroom(module, batch), nn.Linear.forward(module[0], batch[0])
    assert table["tensor"][:3].tolist() == ["product", "product#2", "output"]
    assert table["largest"][0] == (queries @ queries.T).abs().max()
    assert "No loss scale can help: a matrix product inside '0'" in table.attrs["verdict"]
    assert module.half()(batch[0].half()).isnan().any()


def test_without_a_loss_the_forward_pass_is_measured():
    table = sw.headroom(network(), BATCH[0])
    assert (set(table["direction"]), "give targets" in table.attrs["verdict"]) == ({"forward"}, True)


def test_frozen_layers_shared_modules_and_masks():
    shared, module = nn.ReLU(), network()
    module[1] = module[3] = shared
    module[0].requires_grad_(False)
    module.append(nn.Threshold(-1e9, 0)).register_forward_hook(
        lambda _, __, out: out.masked_fill(torch.arange(3) == 2, -math.inf)
    )
    with torch.inference_mode():
        table = sw.headroom(module, (BATCH[0], BATCH[1] % 2))
    assert table[table["direction"] == "forward"]["module"].tolist() == ["0", "1", "2", "1#2", "4", "5", "(model)"]
    assert ("0" in table[table["direction"] == "backward"]["module"].tolist(), table["overflowed"].sum()) == (False, 0)


def test_the_table_is_plain_and_lets_go_of_the_model():
    module = network()
    table, alive = sw.headroom(module, BATCH), weakref.ref(module)
    assert len(pickle.dumps(table)) < 5000
    del table, module
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, {}, "on data"),
        (BATCH, {"scale": 0}, "scale must"),
        (BATCH, {"format": "fp4"}, "Choose"),
        (torch.ones(3), {}, "raised"),
    ],
)
def test_mistakes(data, options, message):
    with pytest.raises(sw.Error, match=message):
        sw.headroom(network(), data, **options)
