"""The short card in an export: what the model is, what was measured of it, and how it is loaded."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from ..errors import counted
from ..model.quantised import quantised_layers
from ..pruning.cut import Cut
from ..running.latency import Timing
from ..tasks.metrics import Measurement
from ..tasks.task import Task
from ..version import __version__
from .export import Draft

NO_SPEED_ON_CPU = "torch on a CPU gains no speed from fp8, int8 or int4: it turns the weights back into floats."
NOT_MEASURED = "Its quality was not measured. Do that before you rely on it."
WORSE = "The exported model is worse than the dense one"
# Shares of the dense figure: a loss that is too small to speak of, and one too large to put down to noise.
_SLIGHT_LOSS, _LARGE_LOSS = 0.01, 0.1
_UNITS = {"head": "attention head", "channel": "channel", "block": "block"}


def figure_sentence(task: Task, value: float) -> dict[str, str]:
    """By the name of the task's metric."""
    if task.metric is None:
        return {}
    where = "by evaluate" if task.evaluate else "to the dense model's, on the calibration batches"
    name = task.metric.name
    return {name: f"{value!r}." if isinstance(value, Measurement) else f"{name} {value:.4g} ({where})."}


def warnings_on(value: Measurement) -> list[str]:
    return [f"{WORSE}: {value!r}."] if _is_worse(value) else []


def _is_worse(value: Measurement) -> bool:
    """By more than two standard errors of the change. A figure that is not a number counts as worse."""
    noise = 2 * value.change_error if math.isfinite(value.change_error) else 0
    dense = abs(value.dense) or 1  # an error relative to the dense outputs is a share already
    loss = -value.change if value.higher_is_better else value.change
    return not loss <= min(max(noise, _SLIGHT_LOSS * dense), _LARGE_LOSS * dense)


def model_card(
    cut: Cut, runtime: str, figures: Sequence[str], timing: Timing | None, draft: Draft, loading_code: Sequence[str]
) -> str:
    """`figures` are sentences on what was measured of this very model."""
    from huggingface_hub import ModelCard, ModelCardData

    source, recipe, step = cut.ranking.model, cut.recipe, cut.step
    facts = [f"Its weights take {draft.bytes:,} bytes.", *_removed(cut), *map(_plain, figures or [NOT_MEASURED])]
    if timing:
        facts.append(
            f"It ran {timing.speed:.2f} ± {timing.spread:.2f} times as fast in {runtime} as the dense model in "
            f"torch, at {timing.rate}. The machine that made it timed it {timing.where}."
        )
    else:
        facts.append("Its speed was not measured.")
    facts += draft.facts
    if quantised_layers(draft.base):
        facts.append(NO_SPEED_ON_CPU)
    metadata = {**draft.metadata, "tags": ["sparsewidgets"]}
    if "base_model" in metadata and recipe.precision:
        metadata["base_model_relation"] = "quantized"
    when = "" if step is None else f", at step {step:,} of its schedule"
    parts = [
        f"---\n{ModelCardData(**metadata).to_yaml()}\n---",
        f"# {_plain(metadata.get('base_model', source.name))}, compressed",
        f"sparsewidgets {__version__} made it with this recipe{when}. The licence of the original model still applies.",
        f"    sw.{recipe!r}",
        "## What was measured",
        "\n".join(f"- {each}" for each in facts),
        "## How to load it",
        "\n".join(f"    {line}" for line in loading_code),
    ]
    return str(ModelCard("\n\n".join(parts) + "\n"))


def _removed(cut: Cut) -> list[str]:
    """A sentence on the heads, channels or blocks that are gone, if any are."""
    gone, had = Counter[str](), Counter[str]()
    if structure := cut.ranking.structure:
        for group, units in zip(structure.groups, structure.units(cut.counts), strict=True):
            gone[group.unit] += units * group.heads_per_unit
            had[group.unit] += group.units * group.heads_per_unit
    parts = [f"{count:,} of {counted(had[unit], _UNITS[unit])}" for unit, count in gone.items() if count]
    return [f"Of what the recipe could remove, it has lost {' and '.join(parts)}."] if parts else []


def _plain(text: str) -> str:
    """Names come from users and files, and must not become Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>#|&])", r"\\\1", " ".join(text.split()))
