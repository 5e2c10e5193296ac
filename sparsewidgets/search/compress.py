"""`sw.compress`: the smallest or fastest model whose metric is within a bound."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from .. import checks, progress
from ..checkpoints.loading import Device, Source, load_for_work
from ..errors import Error, counted
from ..model.placing import device_note
from ..plans.plan import Plan, candidate_of
from ..plans.results import Result
from ..plans.workspace import Workspace
from ..pruning.recipe import Recipe
from ..running.batches import MAX_BATCHES, Batches, each_batch
from ..running.latency import is_steady
from ..targets.table import DEFAULT, TARGETS, target_named
from ..tasks.arguments import Arguments
from ..tasks.batch_kinds import NoMetric
from ..tasks.description import Examples, as_examples
from ..tasks.labelled_batches import LabelledBatches, has_labels
from ..tasks.metrics import Measurement, Metric
from ..tasks.task import Evaluate, Task
from .best import Best, BoundNotMet
from .find_sparsity import way_to_meet
from .judging import as_if_chosen_on
from .requirements import GOALS, MINUTES, WITHIN, Requirements
from .strategy import Strategy
from .table import result_table
from .trials import Status, Trials
from .wording import beside_dense, figure, file_size, gains, on_answers, speed_clause

MISSED_WHEN_CONFIRMING = "On the examples that it was not chosen on, it loses more than the bound allows."
LABELS_NOT_USED = "The labels of the batches were not used, so the metric is the similarity of the outputs."
_MAX_MINUTES = 7 * 24 * 60
_WRECKED, _CLEARLY = 0.95, 0.1  # a sparsity, and a share of the dense figure


@checks.strict_options
def compress(
    source: Source,
    *,
    data: Any,
    within: float | None = None,
    bound: float | None = None,
    goal: str | None = None,
    evaluate: Evaluate | None = None,
    higher_is_better: bool = True,
    minutes: float = MINUTES,
    formats: str | Iterable[str] | None = None,
    device: Device = None,
    quiet: bool = False,
) -> Best:
    """Find the fastest or the smallest model that is good enough, by narrowing, rounding and distillation.

    Ctrl+C ends the search, and keeps the best so far.

    Args:
        source: Anything that `sw.load` takes. It is not changed.
        data: `sw.Examples` or what they are made from, or batches of tensors. Of batches with labels, some rows are
            held out, and the metric is their accuracy or their error.
        within: How much worse the metric may get, as a share of the dense model's figure. By default 0.01.
        bound: In place of `within`, the worst metric that is acceptable, such as 0.885 for an accuracy or 70 for a
            perplexity.
        goal: "speed" or "size". By default speed, or size if nothing is faster. With a `bound`, and for a model that
            writes text, the default is size.
        evaluate: A function from a module to a number, in place of the examples' own metric.
        higher_is_better: Pass False if `evaluate` gives a loss. The metric of examples knows its own direction.
        minutes: How long the whole call may take. It ends sooner if there is no more to gain.
        formats: One or several of "safetensors", "compact", "onnx" and "gguf". By default all that can hold the model,
            but for a model of transformers not "compact", which only `sw.load` reads.
        device: Where the work is done, as for `sw.plan`.
        quiet: With True, the results are not printed as they come.

    Returns:
        The model that was chosen, with what was measured of it and of the others.

    Raises:
        sw.BoundNotMet: If nothing is within the bound. Its `closest` is the best that was found.

    Example:
        >>> inputs = torch.randn(500, 3) @ torch.randn(3, 64)
        >>> best = sw.compress(torch.nn.Linear(64, 64), data=inputs, bound=0.9, formats="compact", quiet=True)
        >>> best.metric >= 0.9, best.bytes < int(best.table.bytes["dense"]) / 3
        (True, True)
    """
    if data is None:
        raise Error("A search needs data=: examples, or a few batches of typical input.")
    began = Trials.clock()
    workspace, notes = _workspace(source, data, evaluate, device)
    requirements = checked_requirements(workspace, goal, bound, higher_is_better, minutes, formats, within)

    def show(result: Result) -> None:
        if not quiet:
            print(_line(result, trials.requirements, cast(Metric, workspace.task.metric)), flush=True)

    trials = Trials(workspace, requirements, show, began=began)
    best = _searched(trials, notes)
    if MISSED_WHEN_CONFIRMING in best.summary:
        warnings.warn(f"The best model is within the bound only by luck. {MISSED_WHEN_CONFIRMING}", stacklevel=3)
    return best


def _workspace(
    source: Source, data: Any, evaluate: Evaluate | None, device: Device
) -> tuple[Workspace, dict[str, str]]:
    """Labelled batches become examples, so that their labels count. If they cannot, a note says why."""
    if evaluate is not None or as_examples(data) is not None:
        return Workspace.of(source, Task(data, None, evaluate), device), {}
    if isinstance(data, Iterator):  # it may have to be read twice
        head = list(itertools.islice(each_batch(data), MAX_BATCHES + 1))
        data = itertools.chain(head, data) if len(head) > MAX_BATCHES else Batches(head)
    else:
        head = list(itertools.islice(each_batch(data), 1))
    model = load_for_work(source, device)
    if not head or not has_labels(Arguments.of(model.module).for_call(head[0])):
        return Workspace.of(model, Task(data)), {}
    try:
        return Workspace.of(model, Task(Examples(LabelledBatches(data)))), {}
    except NoMetric as error:
        return Workspace.of(model, Task(data)), {LABELS_NOT_USED: str(error)}


def checked_requirements(
    workspace: Workspace,
    goal: Any,
    bound: Any,
    higher_is_better: bool,
    minutes: Any,
    formats: Any = None,
    within: Any = None,
) -> Requirements:
    metric, minutes = workspace.task.metric, checks.number("minutes", minutes)
    if (reason := workspace.calibration.why_cannot_run()) or metric is None:
        raise Error(f"A search runs the model. {reason}")
    if bound is not None and within is not None:
        raise Error("Give bound= or within=, not both. The first is a figure, and the second a share of the dense one.")
    if bound is None:
        within = WITHIN if within is None else checks.fraction("within", within)
        if within == 1:
            raise Error("within is a share of the dense model's figure, and 1 is all of it. For 1%, write 0.01.")
    elif not 0 <= (bound := checks.number("bound", bound)) <= 1 and metric.is_share:
        raise Error(f"{metric.name} is a share from 0 to 1, and the bound is {bound:g}. For 88.5%, give 0.885.")
    if not 0 < minutes <= _MAX_MINUTES:
        raise Error(f"minutes must be above 0 and at most {_MAX_MINUTES:,}, not {minutes:g}.")
    if formats is None:
        formats = [name for name, target in TARGETS.items() if target.is_searched(workspace.model)]
    listed = list(formats) if isinstance(formats, Iterable) and not isinstance(formats, str) else [formats]
    chosen = [target_named(each) for each in listed or [None]]
    higher = bool(higher_is_better) if metric.higher_is_better is None else metric.higher_is_better
    # The speed of a model that writes follows its size.
    is_open = goal is None and bound is None and not workspace.task.writes_text(workspace.model)
    goal = ("speed" if is_open else "size") if goal is None else checks.choice("goal", goal, GOALS)
    if goal == "speed" and not is_open and all(reasons := [each.why_not_timed() for each in chosen]):
        raise Error(f"A search for speed times its models. {reasons[0]}")
    return Requirements(goal, bound, within, higher, minutes, chosen, settles_for_size=is_open)


def search(
    workspace: Workspace,
    requirements: Requirements,
    on_result: Callable[[Result], None],
    notes: Mapping[str, str] | None = None,
    *,
    on_status: Callable[[Status], None] | None = None,
) -> Best:
    """If it is stopped before anything is within the bound, the stop is passed on."""
    return _searched(Trials(workspace, requirements, on_result, on_status), notes or {})


def _searched(trials: Trials, notes: Mapping[str, str]) -> Best:
    for sentence, cause in notes.items():
        trials.note(sentence, cause)
    try:
        with trials.keeping(0):
            trials.begin()
            _check_direction(trials)
            if trials.requirements.allows(trials.results[0].metric):
                Strategy(trials).run()
        if winner := _winner(trials):
            with trials.keeping(0):
                winner = _timed_afresh(trials, winner)
    except (KeyboardInterrupt, progress.Cancelled):
        if not (winner := _winner(trials)):
            raise
        trials.note("The search was stopped, so this is the best so far.")
    with progress.without_listener():  # a stop has been heard already
        return _answer(trials, winner)


def _check_direction(trials: Trials) -> None:
    """With no bound to give it away, a loss that is taken for a score would make the most broken model win."""
    workspace, wanted, dense = trials.workspace, trials.requirements, trials.results[0].metric
    if wanted.within is None or cast(Metric, workspace.task.metric).higher_is_better is not None:
        return
    gain = 0.0
    with trials.doing("dense", "Checking which way the metric goes"), suppress(Error):
        wrecked = Plan(workspace, Recipe(_WRECKED, score="random"), None).to_model()
        gain = -wanted.loss(workspace.calibration.measure(wrecked, workspace.task.evaluate), dense)
    if gain > max(trials.allowance, _CLEARLY * abs(dense)):
        side = "lower" if wanted.higher_is_better else "higher"
        raise Error(
            f"By your metric, a model that has lost most of its weights at random is better than the dense one. If a "
            f"{side} figure is better, pass higher_is_better={not wanted.higher_is_better}."
        )


def _winner(trials: Trials) -> Result | None:
    """If the confirming examples have turned down every finalist, it is the last of those."""
    return trials.leader or next(reversed(trials.turned_down), None)


def _timed_afresh(trials: Trials, winner: Result) -> Result:
    """A winner for speed may owe something to a lucky timing."""
    if reason := TARGETS[winner.format].why_not_timed():
        trials.note(reason)
    elif (winner := trials.timed(winner, afresh=True)).timing and not is_steady(winner.timing):
        trials.note("The timings were unsteady, so the speeds are rough. Other work on the machine can cause that.")
    return winner


def _answer(trials: Trials, winner: Result | None) -> Best:
    metric = replace(cast(Metric, trials.workspace.task.metric), higher_is_better=trials.requirements.higher_is_better)
    if not winner:
        closest = _best(trials, metric, trials.closest) if trials.closest else None
        raise BoundNotMet(" ".join([_why_nothing(trials, metric), *trials.notes]), closest)
    missed = trials.turned_down
    if note := device_note(trials.workspace.model):
        trials.note(note)
    if count := len([each for each in missed if each is not winner]):
        trials.note(
            f"The confirming examples turned down {counted(count, 'better-looking model')}, "
            "so they had a small say in the choice."
        )
    better = [each for each in trials.gains if trials.cost(each) < trials.cost(winner) and each not in missed]
    if lucky := next(
        (each for each in better if trials.requirements.allows(each.metric) and not trials.holds(each)), None
    ):
        trials.note(f"“{lucky.label}” was passed over, since its outputs suggest that it keeps the bound only by luck.")
    return _best(trials, metric, winner)


def _best(trials: Trials, metric: Metric, result: Result) -> Best:
    dense, plan, judge = trials.results[0], trials.plan_of(result), trials.judge
    confirmed, bound = trials.confirmed.get(result.number), cast(float, trials.requirements.bound)

    def measured(value: float, dense_value: float, which: str) -> str:
        count = f"{value.examples:,} held-out {value.unit}" if isinstance(value, Measurement) else "examples"
        both = beside_dense(value, dense_value, is_share=metric.is_share)
        return f"{metric.name} {both}, on the {count} that the search {which}."

    figures = [measured(result.metric, dense.metric, "chose it on")]
    if confirmed is None:
        figures += on_answers(result.metric)
        why = "the search ended before that" if judge.confirming else judge.why_unconfirmed
        figures.append(f"It was not confirmed on other examples: {why}.")
    else:
        figures.append(measured(confirmed, confirmed.dense, "kept back to confirm it"))
        figures += on_answers(confirmed)
        if not trials.requirements.allows(as_if_chosen_on(confirmed, dense.metric)):
            figures.append(MISSED_WHEN_CONFIRMING)
    if isinstance(result.metric, Measurement):
        figures.append(f"To choose, the search used {result.metric.describe_data()}.")
    candidate_of(plan, result.format).record.figures["search"] = " ".join(figures)
    table = result_table(trials.results, metric, bound)
    ordinary = TARGETS[DEFAULT]
    of_another_file = [] if result.format == DEFAULT else [ordinary.why_refused(plan.cut), *ordinary.warnings(plan.cut)]
    warned = [each for each in plan.warnings if each not in of_another_file]
    summary = [gains(result, dense), *figures, *_on_the_bound(trials.requirements, metric)]
    reported = [*summary, *trials.notes_without_errors, *warned]
    return Best(plan, result, confirmed, table, summary, [*trials.notes, *warned], bound, reported)


def _on_the_bound(requirements: Requirements, metric: Metric) -> list[str]:
    if requirements.within is None:
        return []
    bound = figure(cast(float, requirements.bound), is_share=metric.is_share)
    return [f"The bound was {bound}, for a loss within {100 * requirements.within:g}%."]


def _why_nothing(trials: Trials, metric: Metric) -> str:
    requirements, name = trials.requirements, _in_a_sentence(metric.name)
    if not trials.results:
        return "Not even the dense model was measured in that time."

    def text(value: float) -> str:
        return figure(float(value), is_share=metric.is_share)

    wanted = (
        f"{name} of at {'least' if requirements.higher_is_better else 'most'} {text(cast(float, requirements.bound))}"
    )
    if not requirements.allows(dense := trials.results[0].metric):
        advice = way_to_meet(trials.workspace.task.metric, higher_is_better=requirements.higher_is_better)
        return f"The dense model itself has {text(dense)}, so nothing keeps {wanted}. {advice}"
    better = "smaller" if requirements.goal == "size" else "faster"
    if (closest := trials.closest) is None:
        return f"Nothing that was measured is {better} than the dense model."
    return f"Nothing {better} keeps {wanted}. The closest is “{closest.label}”: {_figures(closest, metric)}."


def _line(result: Result, requirements: Requirements, metric: Metric) -> str:
    line = f"{'✓' if requirements.allows(result.metric) else '✗'} {result.label}: {_figures(result, metric)}"
    is_first = result.is_dense and isinstance(result.metric, Measurement)
    return f"{line} ({cast(Measurement, result.metric).describe_data()})" if is_first else line


def _figures(result: Result, metric: Metric) -> str:
    quality = figure(result.metric, is_share=metric.is_share)
    if isinstance(result.metric, Measurement) and not result.is_dense:
        quality += f" (change: {result.metric.describe_change()})"
    return f"{_in_a_sentence(metric.name)} {quality}, {file_size(result.bytes)}{speed_clause(result)}"


def _in_a_sentence(name: str) -> str:
    """Names such as "F1" and "nDCG@10" keep their capitals."""
    return name[:1].lower() + name[1:] if name[1:2].islower() and not name.startswith("Spearman") else name
