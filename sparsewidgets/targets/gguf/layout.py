"""Where a model's weights lie in the file: the names and shapes of its tensors, with any padding or reordering."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...errors import Error
from ...model.model import Model
from ...numerics.arrays import Ints
from .families import EMBEDDINGS, HEAD, UNEVEN, Family, block_of, blocks_among, head_size

BLOCK = 32  # the inputs that share a scale

Shapes = Mapping[str, tuple[int, ...]]


class Sizes(NamedTuple):
    """Of one block."""

    key_heads: int
    queries_per_key: int
    channels: int

    @property
    def heads(self) -> int:
        return self.key_heads * self.queries_per_key


@dataclass(frozen=True, eq=False)
class Placement:
    """One tensor of the file. It is 0 wherever the layer does not reach."""

    name: str
    shape: tuple[int, ...]
    rows: Ints | None = None  # where each of the layer's rows lies. None if they all lie as they did
    columns: Ints | None = None

    @property
    def is_matrix(self) -> bool:
        return len(self.shape) == 2

    @property
    def takes_codes(self) -> bool:
        """Whether the layer's blocks of inputs are whole, and are blocks in the file too."""
        if not self.is_matrix or self.shape[1] % BLOCK:
            return False
        if self.columns is None:
            return True
        if not len(self.columns) or len(self.columns) % BLOCK:
            return False
        blocks = self.columns.reshape(-1, BLOCK)
        return bool((blocks == blocks[:, :1] // BLOCK * BLOCK + np.arange(BLOCK)).all())


class Layout:
    """`shapes` has the finished model's layers, and `config` may be that of the dense one."""

    def __init__(self, family: Family, config: Any, shapes: Shapes) -> None:
        self.family, self.head_size, self._shapes = family, head_size(config), shapes
        #: The places in the model of the file's blocks.
        self.blocks = blocks_among(shapes)
        self._own = [self._sizes_of(block) for block in self.blocks]
        self.sizes = [Sizes(*(max(1, size) for size in each)) for each in self._own]
        self.architecture, self.width = family.architecture, int(config.hidden_size)
        self.keeps_heads = family.keeps_heads(shapes)
        largest = Sizes(*map(max, zip(*self.sizes, strict=True)))
        if self.keeps_heads:
            largest = self._filling_width(largest)
            self.sizes = [largest._replace(channels=each.channels) for each in self.sizes]
        if not family.is_like_llama:
            self.sizes = [largest] * len(self.blocks)
        elif len(set(self.sizes)) > 1:
            self.architecture = UNEVEN
        #: By the name of the layer.
        self.placements = {name: self._placement(name) for name in shapes}

    @property
    def padding(self) -> int:
        """How many zeros the file holds beyond the model's weights."""
        return sum(math.prod(each.shape) - math.prod(self._shapes[name]) for name, each in self.placements.items())

    def _sizes_of(self, block: int) -> Sizes:
        def shape(part: str) -> tuple[int, ...] | None:
            return self._shapes.get(f"model.layers.{block}.{part}_proj.weight")

        output, down, fused, key = map(shape, ("self_attn.o", "mlp.down", "self_attn.qkv", "self_attn.k"))
        assert output and down  # noqa: PT018
        key_heads = (key[0] if key else (fused[0] - output[1]) // 2 if fused else 0) // self.head_size
        return Sizes(key_heads, output[1] // self.head_size // max(1, key_heads), down[1])

    def _filling_width(self, least: Sizes) -> Sizes:
        heads, rest = divmod(self.width, self.head_size)
        for key_heads in range(least.key_heads, heads + 1):
            if not rest and heads % key_heads == 0 and heads // key_heads >= least.queries_per_key:
                return Sizes(key_heads, heads // key_heads, least.channels)
        raise Error(f"its heads must together be as wide as its hidden_size, and its head_dim is {self.head_size}")

    def _placement(self, layer: str) -> Placement:
        block, shape = block_of(layer), self._shapes[layer]
        place = None if block is None else self.blocks.index(block)
        name = self.family.name_in_file(layer, place)
        assert name is not None
        if place is None:
            return Placement(name, shape)
        own, sizes, size, part = self._own[place], self.sizes[place], self.head_size, name.split(".")[2]
        plain = np.arange(size)
        # For these two, llama.cpp rotates neighbouring channels of a head, and transformers those half a head apart.
        rotated = plain.reshape(-1, 2).T.ravel() if self.architecture in ("llama", UNEVEN) else plain
        keys = np.arange(own.key_heads)[:, None]
        queries = (keys * sizes.queries_per_key + np.arange(own.queries_per_key)).reshape(-1, 1)
        query = (queries * size + rotated).ravel(), sizes.heads * size
        key, value = (((keys * size + order).ravel(), sizes.key_heads * size) for order in (rotated, plain))
        channel = np.arange(own.channels), sizes.channels
        outputs = {
            "attn_q": [query],
            "attn_k": [key],
            "attn_v": [value],
            "attn_qkv": [query, key, value],
            "ffn_gate": [channel],
            "ffn_up": [channel, channel] if "gate_up" in layer else [channel],
        }
        inputs = {"attn_output": ((queries * size + plain).ravel(), sizes.heads * size), "ffn_down": channel}
        if part in outputs:
            rows, count = _joined(outputs[part])
            return Placement(name, (count, *shape[1:]), rows=rows)
        if part in inputs and len(shape) == 2:
            columns, count = _joined([inputs[part]])
            return Placement(name, (shape[0], count), columns=columns)
        return Placement(name, shape)


def shapes_of(model: Model) -> Shapes:
    """A head that is tied to the embeddings is left out, as llama.cpp expects."""
    return {EMBEDDINGS if EMBEDDINGS in each.names else name: each.shape for name, each in model.layers.items()}


def is_vocabulary(layer: str) -> bool:
    return layer in (EMBEDDINGS, HEAD)


def _joined(parts: list[tuple[Ints, int]]) -> tuple[Ints | None, int]:
    """Each part is the places that are taken among so many. Returns the same for all, or None if nothing moves."""
    starts = np.cumsum([0, *(count for _, count in parts)])
    places, count = np.concatenate([own + at for (own, _), at in zip(parts, starts, strict=False)]), int(starts[-1])
    return None if np.array_equal(places, np.arange(count)) else places, count
