"""`sw.compress`: the smallest or fastest model whose metric is within a bound."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from .. import checks, progress
from ..checkpoints.loading import Source, load
from ..errors import Error, counted
from ..plans.plan import candidate_of
from ..plans.results import Result
from ..plans.workspace import Workspace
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
from .strategy import explore
from .table import result_table
from .trials import GOALS, OutOfTime, Requirements, Trials
from .wording import beside_dense, figure, file_size, gains, on_answers, speed_clause

MISSED_WHEN_CONFIRMING = "On the examples that it was not chosen on, it loses more than the bound allows."
LABELS_NOT_USED = "The labels of the batches were not used, so the metric is the similarity of the outputs."
_MAX_MINUTES = 7 * 24 * 60


@checks.strict_options
def compress(
    source: Source,
    *,
    data: Any,
    bound: float,
    goal: str = "size",
    evaluate: Evaluate | None = None,
    higher_is_better: bool = True,
    minutes: float = 10,
    formats: str | Iterable[str] | None = None,
    quiet: bool = False,
) -> Best:
    """Search precisions, runtimes, heads, channels and depth for the smallest or fastest model that is good enough.

    Ctrl+C ends the search, and keeps the best so far.

    Args:
        source: Anything that `sw.load` takes. It is not changed.
        data: `sw.Examples` or what they are made from, or batches of tensors. Of batches with labels, some rows are
            held out, and the metric is their accuracy or their error.
        bound: The worst metric that is acceptable, such as 0.885 for an accuracy or 70 for a perplexity.
        goal: "size" or "speed".
        evaluate: A function from a module to a number, in place of the examples' own metric.
        higher_is_better: Pass False if `evaluate` gives a loss. The metric of examples knows its own direction.
        minutes: How long the search may take.
        formats: Some of "safetensors", "onnx" and "compact". By default all, but for a model of transformers not
            "compact", which only `sw.load` reads.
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
    workspace, notes = _workspace(source, data, evaluate)
    requirements = checked_requirements(workspace, goal, bound, higher_is_better, minutes, formats)
    metric = cast(Metric, workspace.task.metric)
    best = search(
        workspace,
        requirements,
        lambda result: None if quiet else print(_line(result, requirements, metric), flush=True),
        notes,
    )
    if MISSED_WHEN_CONFIRMING in best.summary:
        warnings.warn(f"The best model is within the bound only by luck. {MISSED_WHEN_CONFIRMING}", stacklevel=3)
    return best


def _workspace(source: Source, data: Any, evaluate: Evaluate | None) -> tuple[Workspace, dict[str, str]]:
    """Labelled batches become examples, so that their labels count. If they cannot, a note says why."""
    if evaluate is not None or as_examples(data) is not None:
        return Workspace.of(source, Task(data, None, evaluate)), {}
    if isinstance(data, Iterator):  # it may have to be read twice
        head = list(itertools.islice(each_batch(data), MAX_BATCHES + 1))
        data = itertools.chain(head, data) if len(head) > MAX_BATCHES else Batches(head)
    else:
        head = list(itertools.islice(each_batch(data), 1))
    model = load(source)
    if not head or not has_labels(Arguments.of(model.module).for_call(head[0])):
        return Workspace.of(model, Task(data)), {}
    try:
        return Workspace.of(model, Task(Examples(LabelledBatches(data)))), {}
    except NoMetric as error:
        return Workspace.of(model, Task(data)), {LABELS_NOT_USED: str(error)}


def checked_requirements(
    workspace: Workspace, goal: Any, bound: Any, higher_is_better: bool, minutes: Any, formats: Any = None
) -> Requirements:
    metric, bound, minutes = workspace.task.metric, checks.number("bound", bound), checks.number("minutes", minutes)
    if (reason := workspace.calibration.why_cannot_run()) or metric is None:
        raise Error(f"A search runs the model. {reason}")
    if metric.is_share and not 0 <= bound <= 1:
        raise Error(f"{metric.name} is a share from 0 to 1, and the bound is {bound:g}. For 88.5%, give 0.885.")
    if not 0 < minutes <= _MAX_MINUTES:
        raise Error(f"minutes must be above 0 and at most {_MAX_MINUTES:,}, not {minutes:g}.")
    if formats is None:
        formats = [name for name, target in TARGETS.items() if target.is_searched(workspace.model)]
    listed = list(formats) if isinstance(formats, Iterable) and not isinstance(formats, str) else [formats]
    chosen = [target_named(each) for each in listed or [None]]
    higher = bool(higher_is_better) if metric.higher_is_better is None else metric.higher_is_better
    return Requirements(cast(Any, checks.choice("goal", goal, GOALS)), bound, higher, minutes, chosen)


def search(
    workspace: Workspace,
    requirements: Requirements,
    on_result: Callable[[Result], None],
    notes: Mapping[str, str] | None = None,
) -> Best:
    """If it is stopped before anything is within the bound, the stop is passed on."""
    trials = Trials(workspace, requirements, on_result)
    for sentence, cause in (notes or {}).items():
        trials.note(sentence, cause)
    metric = replace(cast(Metric, workspace.task.metric), higher_is_better=requirements.higher_is_better)
    winner, confirmed = None, None
    try:
        try:
            trials.begin()
            if requirements.allows(trials.results[0].metric):
                with trials.noting("The rest of the search"):
                    explore(trials)
        except OutOfTime:
            trials.note(
                f"The search used up its {requirements.minutes:g} minutes. With more, it might find a better model."
            )
        if trials.finalists:
            trials.reserve = 0
            winner, confirmed = _confirmed_winner(trials)
            winner = _timed(trials, winner)
    except (KeyboardInterrupt, progress.Cancelled):
        if not trials.finalists:
            raise
        trials.note("The search was stopped, so this is the best so far.")
    with progress.without_listener():  # a stop has been heard already
        return _answer(trials, metric, winner, confirmed)


def _answer(trials: Trials, metric: Metric, winner: Result | None, confirmed: Measurement | None) -> Best:
    if not (winner := winner or next(iter(trials.finalists), None)):
        closest = _best(trials, metric, trials.closest, None) if trials.closest else None
        raise BoundNotMet(" ".join([_why_nothing(trials, metric), *trials.notes]), closest)
    return _best(trials, metric, winner, confirmed)


def _confirmed_winner(trials: Trials) -> tuple[Result, Measurement | None]:
    """A winner that fails on the other examples gives way to a more careful one."""
    finalists, part = trials.finalists, trials.judge.confirming
    if part is None:
        return finalists[0], None
    winner, confirmed = finalists[0], None
    for each in finalists:
        progress.report(f"Confirming {each.label}")
        with progress.quietly(), trials.noting(f"Confirming “{each.label}”"):
            candidate = candidate_of(trials.plans[each], each.format)
            winner, confirmed = each, part.measure(candidate.runnable())
            candidate.count_calibration(confirmed)
        holds = confirmed is not None and trials.requirements.allows(
            as_if_chosen_on(confirmed, trials.results[0].metric)
        )
        if holds or trials.seconds_left < 0:
            break
    if turned_down := finalists.index(winner):
        trials.note(
            f"The confirming examples turned down {counted(turned_down, 'better-looking model')} first, "
            "so they had a small say in the choice."
        )
    return winner, confirmed


def _timed(trials: Trials, winner: Result) -> Result:
    """Afresh, since a winner for speed may owe something to a lucky timing."""
    with suppress(OutOfTime), trials.doing("Timing the winner"), trials.noting("Timing the winner"):
        timing = candidate_of(trials.plans[winner], winner.format).time(afresh=True)
        trials.replace(winner, winner := replace(winner, timing=timing))
    if winner.timing and not is_steady(winner.timing):
        trials.note("The timings were unsteady, so the speeds are rough. Other work on the machine can cause that.")
    return winner


def _best(trials: Trials, metric: Metric, result: Result, confirmed: Measurement | None) -> Best:
    dense, plan, judge = trials.results[0], trials.plans[result], trials.judge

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
    table = result_table(trials.results, metric, trials.requirements.bound)
    ordinary = TARGETS[DEFAULT]
    of_another_file = [] if result.format == DEFAULT else [ordinary.why_refused(plan.cut), *ordinary.warnings(plan.cut)]
    warned = [each for each in plan.warnings if each not in of_another_file]
    summary = [gains(result, dense), *figures]
    reported = [*summary, *trials.notes_without_errors, *warned]
    return Best(plan, result, confirmed, table, summary, [*trials.notes, *warned], reported)


def _why_nothing(trials: Trials, metric: Metric) -> str:
    requirements, name = trials.requirements, _in_a_sentence(metric.name)
    if not trials.results:
        return "Not even the dense model was measured in that time."

    def text(value: float) -> str:
        return figure(float(value), is_share=metric.is_share)

    wanted = f"{name} of at {'least' if requirements.higher_is_better else 'most'} {text(requirements.bound)}"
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
