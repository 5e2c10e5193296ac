"""Users' values as the fields of a summary value."""

import io
import math
import numbers
import re
import warnings
from typing import Any

import numpy as np
import torch

from ..analysis.histogram import Histogram
from ..errors import Error
from ..model.modules import unreadable
from ..numerics import arrays, devices, parallel
from ..numerics.arrays import Floats, Ints, comparable

Fields = dict[str, Any]

_STRING = 7  # DT_STRING
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NONFINITE_PIXEL = (220, 38, 38, 255)
MAX_PIXELS = 2**26
_MANY_ZEROS = 0.01


def storable(text: str) -> str:
    """Lone surrogates, which undecodable file names bring along, cannot be stored as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def tensor_of(what: str, value: Any) -> torch.Tensor:
    """A plain dense tensor with the same values."""
    try:
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"{what} must be a tensor or an array of numbers, not {value!r:.80}.") from error
    tensor = tensor.detach() if tensor.layout == torch.strided else tensor.detach().to_dense()
    if reason := unreadable(tensor):
        raise Error(f"Cannot log {what}: {reason}.")
    if tensor.is_complex():
        raise Error(f"{what} is complex. Log its abs() or its real part.")
    return tensor.dequantize() if tensor.is_quantized else devices.for_work(tensor)


def scalar(tag: str, value: Any) -> Fields:
    if not isinstance(value, numbers.Real):
        tensor = tensor_of(f"The scalar {tag!r}", value)
        if tensor.numel() != 1:
            raise Error(f"The scalar {tag!r} must be one number, not {tensor.numel():,}. add_histogram takes many.")
        value = tensor.item()
    if _FLOAT32_MAX < abs(value) < math.inf:
        warnings.warn(
            f"{tag!r} is beyond float32, in which TensorBoard keeps scalars: logged as infinite.", stacklevel=2
        )
        value = math.inf if value > 0 else -math.inf
    return {"simple_value": float(value)}


def text(content: str) -> Fields:
    """TensorBoard shows text as Markdown. A fence longer than any in the text keeps it as it is."""
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", content))])
    fenced = storable(f"{fence}\n{content}\n{fence}").encode()
    tensor = {"dtype": _STRING, "string_val": [fenced], "tensor_shape": {"dim": [{"size": 1}]}}
    return {"tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}}


def image(tag: str, value: Any) -> Fields:
    from PIL import Image

    tensor = tensor_of(f"The image {tag!r}", value)
    if tensor.numel() > MAX_PIXELS:
        raise Error(f"The image {tag!r} has {tensor.numel():,} values, and the most is {MAX_PIXELS:,}. Log a part.")
    pixels = _pixels(_channels_last(tag, tensor.cpu())) if tensor.numel() else np.zeros((1, 1, 4), np.uint8)
    height, width, channels = pixels.shape
    buffer = io.BytesIO()
    Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(buffer, "PNG", compress_level=3)
    return {
        "image": {"height": height, "width": width, "colorspace": channels, "encoded_image_string": buffer.getvalue()}
    }


def _channels_last(tag: str, tensor: torch.Tensor) -> torch.Tensor:
    if tensor.ndim in (1, 2):
        return tensor.reshape(-1, tensor.shape[-1], 1)
    if tensor.ndim == 3 and tensor.shape[0] in (1, 3, 4):
        return tensor.permute(1, 2, 0)
    if tensor.ndim == 3 and tensor.shape[2] in (1, 3, 4):
        return tensor
    raise Error(
        f"The image {tag!r} has the shape {tuple(tensor.shape)}. It must be height × width, with 1, 3 or 4 channels "
        "first or last if it has any. For a convolution's mask, pass mask.flatten(1)."
    )


def _pixels(tensor: torch.Tensor) -> Any:
    """Bytes are taken as they are, 0 to 1 is black to white, and any wider range is stretched to fit."""
    if tensor.dtype == torch.uint8 and tensor.max() > 1:
        return tensor.numpy()
    values = (tensor.float() if tensor.dtype == torch.bool else comparable(tensor)).numpy()
    finite = np.isfinite(values)
    low, high = values.min(initial=np.inf, where=finite), values.max(initial=-np.inf, where=finite)
    if low < 0 or high > 1:
        values = (values / 2 - low / 2) / (high / 2 - low / 2 or 1)
    pixels = np.rint(np.where(finite, values, 0) * 255).astype(np.uint8)
    if not finite.all():
        pixels = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels
        pixels[~finite.all(axis=2)] = _NONFINITE_PIXEL[: pixels.shape[2]]
    return pixels


def histogram_fields(tensor: torch.Tensor, counted: Histogram) -> dict[str, Any]:
    """TensorBoard stores sums, and a right edge and a count per bin. All are those of the finite values."""
    total = int(counted.counts.sum())
    if not total:
        return {"histo": {}}
    clean, cuts = not counted.nans and not counted.infs, _around_zero(counted, tensor)
    chunks = tensor.reshape(-1).split(arrays.chunk_size(tensor.device))
    found = np.array(list(parallel.each(lambda chunk: _figures(chunk, clean, cuts), chunks, "Summing values")))
    with np.errstate(over="ignore", invalid="ignore"):
        summed, squares, *below_cuts = found[:, 2:].sum(axis=0)
    edges, counts = _split(counted, cuts, below_cuts)
    # Equal values sit amid empty bins, which are left out.
    low, high, filled = found[:, 0].min(), found[:, 1].max(), np.flatnonzero(counts)
    first, last = filled[0], filled[-1] + 1
    bins = {"bucket_limit": [*edges[first + 1 : last], high], "bucket": counts[first:last].tolist()}
    return {"histo": {"num": total, "min": low, "max": high, "sum": summed, "sum_squares": squares, **bins}}


def _around_zero(counted: Histogram, tensor: torch.Tensor) -> list[float]:
    """The edges of a narrow bin for a pruned layer's zeros. Viewers would smear them over a bin of the usual width."""
    low, high = counted.edges[0], counted.edges[-1]
    if counted.zeros < _MANY_ZEROS * counted.counts.sum() or not low <= 0 <= high or low == high:
        return []
    # A bin holds its left edge, and the last one its right edge too. So where zero is the maximum, it ends the bin.
    beside = counted.edges[counted.edges > 0][0] if high > 0 else -counted.edges[counted.edges < 0][-1]
    limits = torch.finfo(comparable(tensor.new_empty(0)).dtype)
    width = max(2.0 ** min(math.frexp(beside)[1] - 20, 0), limits.smallest_normal * limits.eps)
    if width >= beside:
        return []
    return [0.0, width] if high > 0 else [-width]


def _split(counted: Histogram, cuts: list[float], below_cuts: list[float]) -> tuple[Floats, Ints]:
    edges = np.concatenate([counted.edges, cuts])
    below = np.concatenate([[0], counted.counts.cumsum(), below_cuts]).astype(np.int64)
    order = np.argsort(edges, kind="stable")
    return edges[order], np.diff(below[order])


def _figures(chunk: torch.Tensor, clean: bool, cuts: list[float]) -> list[float]:
    """Min, max, sum, sum of squares, and how many values lie below each cut."""
    values = arrays.native(comparable(chunk))
    values = values if clean else arrays.finite(values)
    if not len(values):
        return [math.inf, -math.inf, 0, 0, *[0] * len(cuts)]
    wide = arrays.doubles(values)
    # numpy's dot would start BLAS threads beside ours.
    einsum: Any = np.einsum if isinstance(wide, np.ndarray) else torch.einsum
    figures = [values.min(), values.max(), einsum("i->", wide), einsum("i,i->", wide, wide)]
    return [*map(float, figures), *(arrays.count_true(values < cut) for cut in cuts)]
