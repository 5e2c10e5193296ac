"""Made-up runs. One seeded log-normal sample is given another size for every micro-batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import Error
from .gradients import Pools, Windows
from .rules import Settings

VALUES = 20_000
_PEAK = 0.3
_SPREAD_OCTAVES = 2.6
_NOISE_OCTAVES = 0.12
_MAX_MICRO_BATCHES = 10_000_000

# From the step numbers and the length of the run to a change in size, in octaves.
Curve = Callable[[np.ndarray, int], np.ndarray]


def _level(step: np.ndarray, steps: int) -> np.ndarray:
    return np.zeros(steps)


class Story(NamedTuple):
    about: str
    trend: Curve = _level
    # This changes one micro-batch of a step. The trend changes all of them.
    shock: Curve = _level
    settings: Settings | None = None


STORIES = {
    "healthy": Story("Steady gradients. The scale grows until it overflows, then backs off.", lambda t, n: -t / n),
    "start too high": Story(
        "The first scale is far too high, and must come down before training starts.",
        lambda t, n: np.full(n, 4.0),
        settings={"init_scale": 2.0**28},
    ),
    "spike": Story("One batch has gradients 64 times the usual size.", shock=lambda t, n: 6.0 * (t == n // 5)),
    "bursts": Story(
        "Six batches in every 30 have gradients 1,024 times the usual size, and the scale regrows quickly.",
        shock=lambda t, n: 10.0 * (t % 30 >= 24),
        settings={"growth_interval": 6},
    ),
    "diverging": Story("The gradients grow faster and faster.", lambda t, n: 90 * np.maximum(t / n - 0.3, 0) ** 2),
    "nan": Story(
        "The loss turns NaN, and with it every gradient. No scale can mend that.",
        lambda t, n: np.where(t >= n // 10, np.nan, 0),
    ),
    "vanishing": Story(
        "The gradients shrink under a static scale, and nothing overflows to warn of it.",
        lambda t, n: -22 * t / n,
        settings={"init_scale": 2.0**7, "dynamic": False},
    ),
}


def sample(seed: int) -> Pools:
    random = np.random.default_rng([seed, 0])
    octaves = random.normal(0, _SPREAD_OCTAVES, VALUES)
    return Pools([(random.choice([-_PEAK, _PEAK], VALUES) * np.exp2(octaves - octaves.max())).astype(np.float32)])


def windows(story: Story, pools: Pools, steps: int, seed: int, accumulate: int) -> Windows:
    if steps * accumulate > _MAX_MICRO_BATCHES:
        raise Error(f"A scenario has at most {_MAX_MICRO_BATCHES:,} micro-batches. Lower steps or accumulate.")
    step = np.arange(steps)
    octaves = np.random.default_rng([seed, 1]).normal(0, _NOISE_OCTAVES, (accumulate, steps)) + story.trend(step, steps)
    octaves[0] += story.shock(step, steps)
    shares = np.exp2(octaves) / accumulate
    norm = np.sqrt(np.square(pools.values[0], dtype=np.float64).sum())
    return Windows(pools, np.zeros(steps, np.int64), shares.max(0).astype(np.float32), shares.sum(0) * norm)
