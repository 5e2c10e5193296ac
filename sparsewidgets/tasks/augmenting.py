"""New pictures from a few: crops, mirror images and mixed pairs. The dense model says what each one shows."""

import math
import random
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ..running.batches import Batch, inputs_of, tensors_in

_MAX_CHANNELS, _MIN_SIDE = 4, 32  # smaller ones, such as digits, are no longer like the user's after a crop
_LEAST_SIDE, _MAX_STRETCH = 0.4, 0.2  # of a crop, as a share of the picture's side
_SHARE_MIXED = 0.5


def pictures_in(batch: Batch) -> Tensor | None:
    """The batch's only input, if that has the shape of pictures with their channels first."""
    found = [each for each in tensors_in(inputs_of(batch)) if each.is_floating_point()]
    if len(found) != 1 or found[0].ndim != 4 or sum(each.ndim > 1 for each in tensors_in(inputs_of(batch))) > 1:
        return None
    return found[0] if found[0].shape[1] <= _MAX_CHANNELS and min(found[0].shape[2:]) >= _MIN_SIDE else None


def augmented(batch: Batch, other: Batch, scale: float, draw: random.Random) -> Batch:
    """Each picture is cropped, and some are mixed with one of `other`. `scale` shrinks the sides of the result."""
    pictures, others = pictures_in(batch), pictures_in(other)
    assert pictures is not None
    others = pictures if others is None or others.shape[1] != pictures.shape[1] else others
    size, made = [round(scale * side) for side in pictures.shape[2:]], []
    for picture in pictures:
        made.append(_crop(picture, size, draw))
        if draw.random() < _SHARE_MIXED:
            _mix(made[-1], _crop(others[draw.randrange(len(others))].to(picture.device), size, draw), draw)
    # Convolutions are quicker in this layout. A model that takes any size seldom depends on the other.
    layout = torch.channels_last if scale < 1 else torch.contiguous_format
    return _with_pictures(batch, torch.stack(made).to(pictures.dtype).contiguous(memory_format=layout))


def mirrored(batch: Batch) -> Batch:
    pictures = pictures_in(batch)
    assert pictures is not None
    return _with_pictures(batch, pictures.flip(3))


def _crop(picture: Tensor, size: list[int], draw: random.Random) -> Tensor:
    share, stretch = draw.uniform(_LEAST_SIDE, 1), math.exp(draw.uniform(-_MAX_STRETCH, _MAX_STRETCH))
    part = picture[:, *_window(picture, share * stretch, share / stretch, draw)].float()
    resized = nn.functional.interpolate(part[None], size, mode="bilinear", antialias=True)[0]
    return resized.flip(2) if draw.random() < 0.5 else resized


def _mix(picture: Tensor, other: Tensor, draw: random.Random) -> None:
    """In place: a blend of the two, or a patch of the other."""
    if draw.random() < 0.5:
        picture.lerp_(other, draw.uniform(0, 0.5))
    else:
        rows, columns = _window(picture, draw.uniform(0.3, 0.8), draw.uniform(0.3, 0.8), draw)
        picture[:, rows, columns] = other[:, rows, columns]


def _window(picture: Tensor, height: float, width: float, draw: random.Random) -> list[slice]:
    """At a random place, with these shares of the picture's sides."""
    found = []
    for side, share in zip(picture.shape[1:], (height, width), strict=True):
        length = min(side, round(side * share))
        found.append(slice(start := draw.randint(0, side - length), start + length))
    return found


def _with_pictures(batch: Batch, pictures: Tensor) -> Batch:
    inputs, old = inputs_of(batch), pictures_in(batch)
    new = {key: pictures if own is old else own for key, own in inputs.items()} if isinstance(inputs, Mapping) else None
    return (new or pictures, *batch[1:]) if isinstance(batch, tuple | list) else new or pictures
