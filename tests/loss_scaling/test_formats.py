import math

import numpy as np
import pytest
import torch

import sparsewidgets as sw
from sparsewidgets.numerics.formats import DTYPES, limits

# The largest value lost to zero, the smallest normal number, the largest number, and the tie above it.
EDGES = {
    "fp16": (2**-25, 2**-14, 65504, 65520),
    "bf16": (2**-134, 2**-126, 2.0**128 - 2.0**120, 2.0**128 - 2.0**119),
    "e4m3": (2**-10, 2**-6, 448, 464),
    "e5m2": (2**-17, 2**-14, 57344, 61440),
}


def beside(value, towards):
    return float(np.nextafter(np.float32(value), np.float32(towards)))


@pytest.mark.parametrize("name", EDGES)
def test_each_edge_of_a_format(name, device):
    lost, normal, largest, tie = EDGES[name]
    overflows = beside(tie, math.inf) if name == "e4m3" else tie
    values = [0, -lost, beside(lost, 1), normal, beside(overflows, 0), -overflows, math.inf, math.nan]
    result = sw.cast(torch.tensor(values, device=device), name)
    assert result.values.dtype == DTYPES[name]
    assert result.values.float()[:5].tolist() == [0, 0, 2 * lost, normal, largest]
    assert not result.values.float()[5:].isfinite().any()
    assert (result.lost, result.subnormal, result.overflowed, result.nan) == (1 / 8, 1 / 8, 2 / 8, 1 / 8)
    assert limits(name) == (beside(lost, 1), normal - lost, overflows)


def test_fp16_rounds_as_numpy_does():
    values = torch.randn(20_000) * torch.exp2(torch.randint(-30, 20, (20_000,)))
    with np.errstate(over="ignore"):
        expected = values.numpy().astype(np.float16)
    result = sw.cast(values, "fp16")
    assert np.array_equal(result.values.numpy(), expected)
    assert (result.lost, result.overflowed) == ((expected == 0).mean(), np.isinf(expected).mean())


def test_a_dict_is_pooled_and_left_alone():
    tensors = {"a": torch.tensor([1e-9], requires_grad=True), "b": torch.tensor([1.0, 2, 1e9]), "c": torch.empty(0)}
    result = sw.cast(tensors, "fp8 e4m3")
    assert list(result.values) == ["a", "b", "c"]
    assert (result.count, result.lost, result.overflowed) == (4, 0.25, 0.25)
    assert tensors["b"][2] == 1e9


def test_formats_have_their_usual_names():
    names = [torch.half, "Float16", "bfloat16", "fp8_e5m2", torch.float8_e4m3fn, "fp8-e4m3fn"]
    assert [sw.cast(np.ones(1), name).format for name in names] == ["fp16", "fp16", "bf16", "e5m2", "e4m3", "e4m3"]


@pytest.mark.parametrize(
    ("tensor", "name", "message"),
    [(torch.ones(1), "fp8", "e4m3, e5m2"), ({"w": None}, "fp16", "'w' must be"), (torch.ones(1) * 1j, "fp16", "real")],
)
def test_refusals(tensor, name, message):
    with pytest.raises(sw.Error, match=message):
        sw.cast(tensor, name)
