"""`sw.Rewire`: dropping the weakest weights of a layer, and growing as many elsewhere."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np
import torch

from .. import checks
from ..errors import Error
from ..numerics import arrays, devices
from ..numerics.arrays import Array, Ints
from ..numerics.keys import to_keys

GROWTHS = ("gradient", "random")
DECAYS = ("constant", "cosine")


@dataclass(frozen=True, init=False, repr=False)
class Rewire:
    """Dynamic sparse training, for `sw.Pruner(..., rewire=...)`.

    At each update, every layer drops its smallest active weights and grows as many elsewhere, so its sparsity stays.

    Args:
        growth: Where new weights grow: "gradient" where the dense gradient is largest (RigL), or "random" (SET).
        fraction: The share of a layer's active weights that an update moves.
        every: The steps between updates. The first is at `start + every`.
        decay: "constant", or "cosine", with which the fraction falls to 0 at `end`.
        start: The step from which `every` is counted.
        end: The step at which rewiring stops. None never stops it, and a cosine decay needs one.

    Example:
        >>> module = sw.demo.model(trained=False)
        >>> rigl = sw.Rewire("gradient", fraction=0.3, every=100, decay="cosine", end=1000)
        >>> pruner = sw.Pruner(module, sw.Recipe(0.9), torch.optim.SGD(module.parameters()), rewire=rigl)
    """

    growth: str
    fraction: float
    every: int
    decay: str
    start: int
    end: int | None

    @checks.strict_options
    def __init__(
        self,
        growth: str = "gradient",
        *,
        fraction: float = 0.3,
        every: int = 100,
        decay: str = "constant",
        start: int = 0,
        end: int | None = None,
    ) -> None:
        vars(self).update(
            growth=checks.choice("growth", growth, GROWTHS),
            fraction=checks.fraction("fraction", fraction),
            every=checks.whole("every", every, 1),
            decay=checks.choice("decay", decay, DECAYS),
            start=checks.whole("start", start),
            end=None if end is None else checks.whole("end", end),
        )
        if self.end is None and self.decay == "cosine":
            raise Error("A cosine decay needs end=, the step at which rewiring stops: about 3/4 of all steps is usual.")
        if self.end is not None and self.end <= self.start + self.every:
            raise Error(
                f"Rewiring would end at step {self.end:,}, and its first update is at {self.start + self.every:,}. "
                "Make end later, or every smaller."
            )

    def share(self, step: int) -> float:
        """The share of the active weights that moves at a step.

        Args:
            step: The step.

        Returns:
            A fraction, which is 0 between updates.

        Example:
            >>> [sw.Rewire(fraction=0.3, every=100).share(step) for step in (100, 150, 200)]
            [0.3, 0.0, 0.3]
        """
        since, end = checks.whole("step", step) - self.start, self.end or math.inf
        if since <= 0 or since % self.every or step >= end:
            return 0.0
        if self.decay == "constant":
            return self.fraction
        return self.fraction / 2 * (1 + math.cos(math.pi * since / (end - self.start)))

    def __repr__(self) -> str:
        defaults = vars(Rewire())
        options = [
            f"{key}={value!r}" for key, value in vars(self).items() if key != "growth" and value != defaults[key]
        ]
        return f"Rewire({', '.join([repr(self.growth), *options])})"


def rewired(
    weights: torch.Tensor, active: torch.Tensor, free: torch.Tensor, share: float, growth: torch.Tensor | str
) -> torch.Tensor:
    """The mask after one update. Only `free` places can grow. `growth` is a gradient, or text that seeds a draw."""
    kept, vacant = (arrays.positions(arrays.native(devices.for_work(mask).reshape(-1))) for mask in (active, free))
    count = min(round(share * len(kept)), len(vacant))
    if not count:
        return active
    if isinstance(growth, str):
        # No generator lives between updates, so a resumed run draws the same.
        seed = int.from_bytes(hashlib.blake2b(growth.encode(errors="replace"), digest_size=8).digest())
        grown = np.random.default_rng(seed).choice(vacant, count, replace=False)
    else:
        grown = vacant[_lowest(~_magnitudes(growth, vacant), count)]
    dropped = kept[_lowest(_magnitudes(weights, kept), count)]
    mask = devices.for_work(active).flatten().clone()
    mask[torch.from_numpy(dropped)], mask[torch.from_numpy(grown)] = False, True
    return devices.moved(mask.view(active.shape), active.device)


def _magnitudes(values: torch.Tensor, places: Ints) -> Array:
    keys = to_keys(devices.for_work(values.detach()).to(torch.promote_types(values.dtype, torch.float32)))
    return keys[arrays.beside(places, keys)]


def _lowest(keys: Array, count: int) -> Ints:
    """The indexes of the `count` lowest keys. Of equal keys, the first ones are taken."""
    limit = arrays.kth_smallest(keys, count)
    return np.concatenate([arrays.positions(keys < limit), arrays.positions(keys == limit)])[:count]
