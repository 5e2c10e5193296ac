"""The order in which a search tries things.

First come the carriers, which are the ways to store and run the whole model: a precision, in torch or in ONNX Runtime.
They need no repair, so they are cheap. The best that keep the bound are then pruned as far as it allows.
"""

import statistics
from dataclasses import dataclass, replace

from ..checkpoints.transformers_adapter.compressed_tensors import not_held
from ..model.model import Model
from ..plans.plan import Plan
from ..pruning.recipe import Recipe
from ..targets.onnx.exporting import why_no_onnx
from .results import Result, label, smaller_file
from .trials import Trials

_STEPS = 16  # a sparsity is found to a sixteenth, in four trials
_CARRIERS_PRUNED = 2
_EMBEDDINGS_WORTH_ROUNDING = 0.05  # of the parameters
_WIDE = 512


@dataclass(frozen=True)
class _Carrier:
    precision: str | None = None
    onnx: bool = False
    include: tuple[str, ...] = ()

    def recipe(self, method: Recipe) -> Recipe:
        return replace(method, precision=self.precision, include=self.include)


def explore(trials: Trials) -> None:
    wish, found = trials.wish, _try_carriers(trials)
    found |= {_Carrier(): trials.results[0]} if set(wish.formats) != {"onnx"} else {}
    for each in sorted(found, key=lambda each: wish.cost(found[each])):
        if wish.allows(found[each].metric):
            break
        if wish.goal == "size" and each.precision == "int4":
            plan = trials.plan(each.recipe(Recipe(0, repair=True)))
            found[each] = (plan and trials.attempt(plan, onnx=False)) or found[each]
    within = sorted(
        (each for each in found if wish.allows(found[each].metric)), key=lambda each: wish.cost(found[each])
    )
    # The second has more quality to spend only if it is in another precision.
    chosen = list({each.precision: each for each in reversed(within)}.values())
    for each in sorted(chosen, key=within.index)[:_CARRIERS_PRUNED]:
        before = trials.finalists[:1]
        for method in _methods(trials, each):
            with trials.noting(f"The {method.pattern.partition(':')[0]} pattern"):
                _climb(trials, each, method, found[each])
        if wish.goal == "speed" and trials.finalists[:1] != before:
            break  # speed cannot be foreseen, and a slower carrier rarely catches up


def _try_carriers(trials: Trials) -> dict[_Carrier, Result]:
    found, held = {}, []
    for each in _carriers(trials):
        with trials.noting(f"“{label(each.recipe(Recipe(0)), 'onnx' if each.onnx else 'safetensors')}”"):
            held.append(plan := _unpruned(trials, each))  # the ONNX files in int8 and in float32 share their making
            if plan and (result := trials.attempt(plan, onnx=each.onnx)):
                found[each] = result
    return found


def _carriers(trials: Trials) -> list[_Carrier]:
    wish, model, found = trials.wish, trials.calibration.model, []
    floats = [layer for layer in model.layers.values() if layer.dtype.is_floating_point]
    is_wide, on_cpu = any(each.dtype.itemsize > 2 for each in floats), all(each.device.type == "cpu" for each in floats)
    if set(wish.formats) != {"onnx"}:
        found += [_Carrier(name) for name in (["bf16"] if on_cpu else ["fp16", "bf16"]) if is_wide]
        if wish.goal == "size":
            choices = dict.fromkeys([(), _embeddings(trials)])
            found += [_Carrier(name, include=names) for name in ("int8", "int4") for names in choices]
    if "onnx" in wish.formats and (reason := why_no_onnx(model, trials.calibration.task, "int8")):
        trials.note("ONNX Runtime was left out.", reason.removesuffix(" Export it as safetensors."))
    elif "onnx" in wish.formats:
        found += [_Carrier("int8", onnx=True), *[_Carrier(onnx=True)] * (wish.goal == "speed" or not found)]
    return found


def _unpruned(trials: Trials, carrier: _Carrier) -> Plan | None:
    """None if the formats that were asked for would store all of its codes as floats."""
    plan, formats = trials.plan(carrier.recipe(Recipe(0))), trials.wish.formats
    if plan is None or carrier.onnx or "compact" in formats:
        return plan
    layers = [grid.layer for grid in plan.shapes.coded]
    if layers and len(not_held(plan.ranking.model, layers)) == len(layers):
        trials.note(
            "int8 and int4 were left out, since an ordinary checkpoint of this model would store them as floats. Add "
            '"compact" to the formats to allow a file that only sw.load reads.'
        )
        return None
    return plan


def _embeddings(trials: Trials) -> tuple[str, ...]:
    """Those that are large, and that the file can hold as codes."""
    model = trials.calibration.model
    large = [
        layer
        for layer in model.layers.values()
        if layer.kind == "embedding" and layer.size > _EMBEDDINGS_WORTH_ROUNDING * model.total_parameters
    ]
    floats = [] if "compact" in trials.wish.formats else not_held(model, large)
    return tuple(layer.name for layer in large if layer not in floats)


def _methods(trials: Trials, carrier: _Carrier) -> list[Recipe]:
    model, examples = trials.calibration.model, trials.calibration.task.examples
    multiple = 64 if carrier.precision == "int4" and _is_wide(model) else 8
    methods = [Recipe(score="obs", pattern=f"width:{multiple}", repair=True), Recipe(pattern="depth")]
    if trials.wish.goal == "size" and "compact" in trials.wish.formats and not carrier.onnx:
        writes = examples is not None and examples.kind.method.get("pattern") == "per-output"
        shape = Recipe(pattern="per-output") if writes else Recipe(allocation="lamp")
        methods.append(replace(shape, score="obs", repair=True, pins=dict.fromkeys(carrier.include, 0)))
    return methods


def _is_wide(model: Model) -> bool:
    """Whether its hidden layers can lose whole groups of 64 inputs, and still be cut finely enough."""
    columns = [layer.layout.inputs for layer in model.layers.values() if layer.kind in ("linear", "convolution")]
    return bool(columns) and statistics.median(columns) >= _WIDE


def _climb(trials: Trials, carrier: _Carrier, method: Recipe, unpruned: Result) -> None:
    """By halving, on the assumption that the metric falls as the sparsity rises."""
    good, bad = 0, _STEPS
    while bad - good > 1:
        middle = (good + bad) // 2
        plan = trials.plan(carrier.recipe(replace(method, sparsity=round(middle / _STEPS, 3))))
        if plan is None:
            return
        if not plan.pruned or _cannot_win(trials, plan, carrier, unpruned):
            good = middle
        elif (result := trials.attempt(plan, onnx=carrier.onnx)) is None:
            return
        else:
            good, bad = (middle, bad) if trials.wish.allows(result.metric) else (good, middle)


def _cannot_win(trials: Trials, plan: Plan, carrier: _Carrier, unpruned: Result) -> bool:
    if trials.wish.goal != "size" or not trials.finalists:
        return False
    share = plan.parameters_kept / plan.ranking.model.total_parameters
    size = share * unpruned.bytes if carrier.onnx else smaller_file(plan, trials.wish.formats)[1]
    return size >= trials.finalists[0].bytes
