"""The Explorer as a page. Only what is listed here gets into it, so no example, path or text of an error does."""

import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING

import torch

from ... import progress
from ...errors import counted
from ...model.placing import work_device
from ...plans.plan import Plan, candidate_of
from ...plans.results import label
from ...search.wording import beside_dense, gains, on_answers
from ...targets.model_card import NO_SPEED_ON_CPU
from ...targets.table import TARGETS
from ...targets.target import TORCH
from ...tasks.metrics import Measurement
from ..common.page import Page
from . import protocol
from .measuring.compared import compared
from .measuring.quality import in_floats
from .payloads import tables
from .scene import Scene, State

if TYPE_CHECKING:
    from ...search.best import Best

_AS_THEY_ARE = ("_storage", "_exact", "_curve", "_results", "_kept", "_remains", "_macs", "_distilled")
_LIBRARIES = ("torch", "transformers", "compressed-tensors", "onnxruntime", "llama-cpp-python")
_ADVICE = "Drag the slider. The counts are exact, and ≈ marks a figure between measured points."


def search_page(best: "Best", *, quote_examples: bool, show_weights: bool) -> Page:
    scene, recipe = Scene(best.plan.workspace, None), best.plan.recipe
    scene.best = best
    scene.quality.table.set_bound(best.bound, higher_is_better=best.table.attrs["higher_is_better"])
    state = State(recipe, scene.first_layer(recipe), format=best.format)
    return explorer_page(scene, state, quote_examples=quote_examples, show_weights=show_weights)


def explorer_page(scene: Scene, state: State, *, quote_examples: bool, show_weights: bool, prompt: str = "") -> Page:
    """Only with `quote_examples` does it name the examples, and hold the prompt and the Outputs tab."""
    plan, quality, format = scene.plan(state.recipe, state.step), scene.quality, state.format
    candidate_of(plan, format).check()
    quality.measure_for_a_page(plan, format)
    quality.distilled.hold(in_floats(plan))
    outputs: protocol.Outputs = {**scene.outputs(state), **scene.costs(plan)}
    quotes = quote_examples and scene.predictions.available
    known: Mapping[str, object] = outputs
    traits = {
        **{name: known[name] for name in _AS_THEY_ARE},
        "sparsity": state.recipe.sparsity,
        "step": state.step,
        "layer": state.layer,
        "_options": tables.options(state.recipe),
        "_format": format,
        "_goal": state.goal,
        "_tab": "shape",
        "_prompt": prompt if quote_examples else "",
        "_model": _model_facts(outputs["_model"], names_examples=quote_examples, quotes=quotes),
        "_table": {**outputs["_table"], "choices": {name: [] for name in outputs["_table"]["choices"]}},
        "_notes": {**outputs["_notes"], "rounding": [], "export": {}},
        "_predictions": scene.predict(plan, compared(quality, plan, format), prompt) if quotes else None,
    }
    title = f"{scene.model.name}: {label(state.recipe, format, state.step) or 'dense'}"
    sentences, answers = _sentences(scene, plan, format), _layers(scene, plan, state.layer) if show_weights else ()
    code = f"sw.{state.recipe!r}".replace("schedule=Schedule(", "schedule=sw.Schedule(")
    return Page("explorer", title, _ADVICE, traits, code, sentences, _facts(plan), answers)


def _model_facts(facts: protocol.ModelFacts, *, names_examples: bool, quotes: bool) -> protocol.ModelFacts:
    examples: protocol.ExampleFacts = {**facts["examples"], "form": None, "refusal": None}
    if examples["name"] and not names_examples:
        examples |= {"name": "examples", "details": ""}
    runtimes: list[protocol.Runtime] = [{**each, "refusal": None} for each in facts["goals"]["runtimes"]]
    return {
        **facts,
        "notes": [],
        "notices": [],
        "examples": examples,
        "hasOutputs": quotes,
        "prompt": facts["prompt"] if quotes else None,
        "goals": {**facts["goals"], "runtimes": runtimes},
    }


def _layers(scene: Scene, plan: Plan, first: str) -> Iterator[tuple[str, str, protocol.Outputs]]:
    names = [name for name in dict.fromkeys([first, *plan.ranking.rows]) if name in plan.ranking.rows]
    for name in names:
        progress.report("Drawing the layers of the page")
        with progress.quietly():
            drawn = scene.drawn_layer(plan.ranking, plan.recipe, name)
        yield "layer", name, drawn


def _sentences(scene: Scene, plan: Plan, format: str) -> Sequence[str]:
    quality, best, recipe = scene.quality, scene.best, plan.recipe
    is_slow = recipe.precision in ("fp8", "int8", "int4") and TARGETS[format].runtime == TORCH
    on_speed = [NO_SPEED_ON_CPU] if is_slow else []
    if best and (best.plan.recipe, best.format) == (recipe, format):
        return [*best.reported, *on_speed]
    if not quality.measured:
        return [*plan.warnings, *on_speed]
    result, dense = quality.result(candidate_of(plan, format)), quality.dense_result(plan)
    metric, value = quality.table.metric, result.metric
    beside = f"{metric.name} {beside_dense(value, dense.metric, is_share=metric.is_share)}."
    data = [f"It used {value.describe_data()}."] if isinstance(value, Measurement) else []
    return [gains(result, dense), beside, *on_answers(value), *data, *plan.warnings, *on_speed]


def _facts(plan: Plan) -> list[str]:
    device = work_device(plan.ranking.model)
    installed = {each.name.lower().replace("_", "-"): each.version for each in metadata.distributions() if each.name}
    cpu = f"{platform.machine()} with {torch.backends.cpu.get_cpu_capability()}"
    gpus = {"cpu": "no GPU used", "mps": "Apple's GPU"}
    return [
        f"{cpu}, {counted(os.cpu_count() or 1, 'core')}, {counted(torch.get_num_threads(), 'thread')} used",
        torch.cuda.get_device_name(device) if device.type == "cuda" else gpus.get(device.type, str(device)),
        platform.platform(),
        f"Python {platform.python_version()}",
        *(f"{name} {installed[name]}" for name in _LIBRARIES if name in installed),
    ]
