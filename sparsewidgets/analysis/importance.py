"""`sw.importance`: how large each part's weights are, compared with the other parts'."""

import math
import re
from collections import defaultdict

import pandas as pd

from ..checkpoints.loading import Source, load
from ..checks import strict_options
from ..model.layer import Layer, each_layer
from ..model.model import Model
from ..model.modules import walk
from ..numerics import arrays
from .summary import features

LABEL = "relative weight magnitude (a rough proxy for importance)"
# Ludwig keeps its features in an inner `module_dict`, with a suffix on each name.
_FEATURE = re.compile(r"(?:model\.)?input_features\.(?:module_dict\.)?(?!module_dict\.)([^.]+?)(?:__ludwig)?\.")


@strict_options
def importance(source: Source) -> pd.Series:
    """Compare the parts of a model by the mean magnitude of their parameters.

    This is a rough proxy for importance: it knows nothing of the data, of the inputs' scale or of the loss.

    Args:
        source: A model, as anything that `sw.load` takes.

    Returns:
        A Series, scaled so that its largest value is 1. It has a value for each input feature if the model has
        `input_features`, as Ludwig's models do, and otherwise for each top-level part.

    Example:
        >>> sw.importance({"encoder.weight": torch.full((2, 2), -4.0), "head.weight": torch.ones(2, 2)}).to_dict()
        {'encoder': 1.0, 'head': 0.25}
    """
    model = load(source)
    parts = _by_feature(model)
    level = "input feature" if parts else "part"
    if not parts:
        for layer in model.layers.values():
            for name in layer.names:
                parts[name.partition(".")[0]].add(layer)
    layers = [layer for layer in model.layers.values() if any(layer in members for members in parts.values())]
    sums = dict(zip(layers, each_layer(_magnitude, layers), strict=True))
    means = {
        name: math.fsum(sums[layer][0] for layer in members) / max(1, sum(sums[layer][1] for layer in members))
        for name, members in parts.items()
    }
    series = pd.Series(means, dtype=float, name=LABEL).rename_axis(level)
    return series / (series.max() or 1)


def _by_feature(model: Model) -> dict[str, set[Layer]]:
    parts: dict[str, set[Layer]] = defaultdict(set)
    for prefix, _ in walk(model.module) if model.module else ():
        if match := _FEATURE.match(prefix):
            parts.setdefault(match[1].replace("__ludwig_punct_period__", "."), set())
    for layer in model.layers.values():
        for name in layer.names:
            if match := _FEATURE.match(name):
                parts[match[1].replace("__ludwig_punct_period__", ".")].add(layer)
    for feature in features(model.config, "input_features") if parts else ():
        parts.setdefault(feature["name"], set())
    return parts


def _magnitude(layer: Layer) -> tuple[float, int]:
    """The sum of the finite magnitudes, and their number."""
    total, count = 0.0, 0
    for chunk in layer.chunks():
        finite = arrays.magnitudes(arrays.finite(arrays.numbers(chunk)))
        total, count = total + float(arrays.doubles(finite).sum()), count + len(finite)
    return total, count
