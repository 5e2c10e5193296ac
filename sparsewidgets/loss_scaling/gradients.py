"""The gradients of a scenario, which are the user's own or made up."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import Error
from ..numerics.formats import Limits
from .formats import dense_floats
from .rules import Settings

MAX_VALUES = 200_000_000
BINS_PER_OCTAVE = 2
LOWEST_OCTAVE = -150
# The bins cover every magnitude that float32 has.
BIN_EDGES = np.exp2(np.arange(LOWEST_OCTAVE * BINS_PER_OCTAVE, 128 * BINS_PER_OCTAVE + 1) / BINS_PER_OCTAVE)
VALUES = 20_000
_PEAK = 0.3
_SPREAD_OCTAVES = 2.6
_NOISE_OCTAVES = 0.12
_MAX_MICRO_BATCHES = 10_000_000
# From the step numbers and the length of the run to a change in size, in octaves.
Curve = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Spectra:
    """Histograms of magnitude, as rows × kinds × bins. A step shows one row, moved up by some octaves."""

    kinds: tuple[str, ...]
    counts: np.ndarray
    row: np.ndarray
    octaves: np.ndarray


class Pools:
    """Sets of float32 gradients. Their finite nonzero magnitudes are sorted, so a search counts what a cast loses."""

    def __init__(self, values: Sequence[np.ndarray]) -> None:
        self.values = values
        sets = [np.sort(abs(each[np.isfinite(each) & (each != 0)])) for each in values]
        self.sizes = np.array([len(each) for each in values])
        self.broken = np.array([len(each) - np.isfinite(each).sum() for each in values])
        self.peaks = np.where(self.broken, np.nan, [each[-1] if len(each) else 0 for each in sets]).astype(np.float32)
        self.starts = np.cumsum([0, *map(len, sets)])
        self.sorted = np.concatenate([*sets, np.zeros(1, np.float32)])
        self.counts = np.array([np.diff(np.searchsorted(each, BIN_EDGES)) for each in sets], np.uint32)


@dataclass(frozen=True)
class Windows:
    """Each step has its largest micro-batch, as a pool times a factor, and the norm of its micro-batches' mean."""

    pools: Pools
    row: np.ndarray
    factor: np.ndarray
    norm: np.ndarray

    @property
    def peaks(self) -> np.ndarray:
        return np.asarray(self.pools.peaks[self.row] * self.factor)

    def cast_shares(self, scales: np.ndarray, limits: Limits) -> dict[str, np.ndarray]:
        """The number of values in each of the first steps, and the shares that are lost, subnormal and not finite."""
        pools, row, factor = self.pools, self.row[: len(scales)], self.factor[: len(scales)]
        first, end, scales = pools.starts[row], pools.starts[row + 1], scales.astype(np.float32)

        def below(limit: float) -> np.ndarray:
            found = first
            for bit in reversed(range(int((end - first).max()).bit_length())):
                further = np.minimum(found + (1 << bit), end)
                found = np.where(pools.sorted[further - 1] * factor * scales < limit, further, found)
            return np.asarray(found - first)

        kept, normal, finite = map(below, limits)
        sizes = pools.sizes[row]
        counts = {"lost": kept, "subnormal": normal - kept, "overflowed": end - first - finite + pools.broken[row]}
        return {"values": sizes} | {name: count / sizes for name, count in counts.items()}

    def spectra(self, scales: np.ndarray) -> Spectra:
        octaves = np.log2(self.factor[: len(scales)]) + np.log2(scales)
        return Spectra(("gradients",), self.pools.counts[:, None], self.row[: len(scales)], octaves)


def given_pools(batches: Sequence[Any]) -> Pools:
    """A copy of the user's gradients. Each batch's are a tensor, or a dict or list of them."""
    values, total = [], 0
    for place, batch in enumerate(batches):
        parts = list(_parts(batch))
        total += sum(math.prod(getattr(part, "shape", ())) for part in parts)
        if total > MAX_VALUES:
            raise Error(f"A scenario holds at most {MAX_VALUES:,} gradient values. Pass fewer steps, or fewer layers.")
        flat = [dense_floats(part, f"The gradients of step {place}").float().flatten().cpu() for part in parts]
        if not sum(map(len, flat)):
            raise Error(f"Step {place} has no gradient values. Were they collected after backward()?")
        values.append(torch.cat(flat).numpy())
    return Pools(values)


def given_windows(pools: Pools, accumulate: int) -> Windows:
    """Each `accumulate` batches make a step. A short last window is averaged over what it has."""
    rows, shares, norms = [], [], []
    for start in range(0, len(pools.values), accumulate):
        window = pools.values[start : start + accumulate]
        if len({len(each) for each in window}) > 1:
            raise Error(f"The gradients from batch {start} on differ in size, so they cannot be accumulated.")
        rows.append(start + int(pools.peaks[start : start + accumulate].argmax()))
        shares.append(1 / len(window))
        total = sum((each.astype(np.float64) for each in window), np.zeros(1))
        norms.append(math.sqrt(np.square(total).sum()) / len(window))
    return Windows(pools, np.array(rows), np.array(shares, np.float32), np.array(norms))


def _parts(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _parts(item)
    elif batch is not None:
        yield batch


def _level(step: np.ndarray, steps: int) -> np.ndarray:
    return np.zeros(steps)


class Preset(NamedTuple):
    about: str
    trend: Curve = _level
    # This changes one micro-batch of a step. The trend changes all of them.
    shock: Curve = _level
    settings: Settings | None = None


PRESETS = {
    "healthy": Preset("Steady gradients. The scale grows until it overflows, then backs off.", lambda t, n: -t / n),
    "start too high": Preset(
        "The first scale is far too high, and must come down before training starts.",
        lambda t, n: np.full(n, 4.0),
        settings={"init_scale": 2.0**28},
    ),
    "spike": Preset("One batch has gradients 64 times the usual size.", shock=lambda t, n: 6.0 * (t == n // 5)),
    "bursts": Preset(
        "Six batches in every 30 have gradients 1,024 times the usual size, and the scale regrows quickly.",
        shock=lambda t, n: 10.0 * (t % 30 >= 24),
        settings={"growth_interval": 6},
    ),
    "diverging": Preset("The gradients grow faster and faster.", lambda t, n: 90 * np.maximum(t / n - 0.3, 0) ** 2),
    "nan": Preset(
        "The loss turns NaN, and with it every gradient. No scale can mend that.",
        lambda t, n: np.where(t >= n // 10, np.nan, 0),
    ),
    "vanishing": Preset(
        "The gradients shrink under a static scale, and nothing overflows to warn of it.",
        lambda t, n: -22 * t / n,
        settings={"init_scale": 2.0**7, "dynamic": False},
    ),
}


def preset_pools(seed: int) -> Pools:
    """A made-up run gives this one seeded log-normal sample another size for every micro-batch."""
    random = np.random.default_rng([seed, 0])
    octaves = random.normal(0, _SPREAD_OCTAVES, VALUES)
    return Pools([(random.choice([-_PEAK, _PEAK], VALUES) * np.exp2(octaves - octaves.max())).astype(np.float32)])


def preset_windows(preset: Preset, pools: Pools, steps: int, seed: int, accumulate: int) -> Windows:
    if steps * accumulate > _MAX_MICRO_BATCHES:
        raise Error(f"A scenario has at most {_MAX_MICRO_BATCHES:,} micro-batches. Lower steps or accumulate.")
    step = np.arange(steps)
    noise = np.random.default_rng([seed, 1]).normal(0, _NOISE_OCTAVES, (accumulate, steps))
    octaves = noise + preset.trend(step, steps)
    octaves[0] += preset.shock(step, steps)
    shares = np.exp2(octaves) / accumulate
    norm = np.sqrt(np.square(pools.values[0], dtype=np.float64).sum())
    return Windows(pools, np.zeros(steps, np.int64), shares.max(0).astype(np.float32), shares.sum(0) * norm)
