"""What a search aims for, in which order it works, and how it spends its minutes."""

import math
import random
import re
import statistics

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.cli import main
from sparsewidgets.plans.candidate import Candidate
from sparsewidgets.plans.workspace import Workspace
from sparsewidgets.recovery.distillation.cost import DistillationCost
from sparsewidgets.running.latency import Timing
from sparsewidgets.search import compress as compressing
from sparsewidgets.search import curve, distilling, judging, noise
from sparsewidgets.search.judging import Part
from sparsewidgets.search.noise import Reading, expected_loss
from sparsewidgets.search.strategy import Strategy
from sparsewidgets.search.trials import STAGES, Trials
from sparsewidgets.targets.table import TARGETS
from sparsewidgets.tasks.prepared import prepare
from sparsewidgets.tasks.task import Task
from tests.extending import toy_target
from tests.search.test_compress import inputs, labelled, network
from tests.tasks import tiny

QUIETLY = {"formats": "safetensors", "quiet": True}


def kept(module):
    return len(module[0].weight) / 200


def wide():
    return nn.Sequential(nn.Linear(32, 200), nn.ReLU(), nn.Linear(200, 4)).eval()


@pytest.fixture
def without_training(monkeypatch):
    monkeypatch.setattr(distilling, "_ROUNDS", 0)


@pytest.fixture
def timed(monkeypatch):
    """A speed follows from the sparsity and the runtime, and not from a clock. It lists what was timed."""
    found = []

    def time(candidate, afresh=False):
        found.append(candidate)
        return Timing(1, (1 if candidate.target.runtime == "torch" else 2) / (1 - candidate.cut.sparsity), 0)

    monkeypatch.setattr(Candidate, "time", time)
    monkeypatch.setitem(TARGETS, "npz", toy_target.Npz())
    return found


@pytest.mark.parametrize(
    ("metric", "options", "bound"),
    [
        (lambda share: 80 + 4 * share, {}, 0.99 * 84),
        (lambda share: 30 - 10 * share, {"within": 0.25, "higher_is_better": False}, 25),
        (lambda share: share - 3, {"within": 0.3}, -2.6),
    ],
)
def test_within_is_a_share_of_the_dense_figure_in_the_metrics_direction(without_training, metric, options, bound):
    best = sw.compress(
        wide(), data=inputs(), evaluate=lambda module: metric(kept(module)), goal="size", **options, **QUIETLY
    )
    assert best.bound == best.table.attrs["bound"] == pytest.approx(bound)
    assert 0.8 < (best.metric - metric(1)) / (bound - metric(1)) <= 1
    assert sum(each.sparsity > 0 and not each.precision for each in best.table.recipe) <= 6


def test_without_labels_within_is_the_share_of_answers_or_of_variance_that_may_change(without_training):
    rows = inputs(300)
    for kind, name, bound in [("classifier", "Agreement", 0.99), ("regression", "Relative squared error", 0.01)]:
        best = sw.compress(
            network(), data=sw.Examples(list(rows), kind=kind, processor=lambda row: row), goal="size", **QUIETLY
        )
        assert (best.metric.name, best.bound) == (name, bound)
        assert abs(best.metric.change) <= 0.01


def test_a_metric_of_ones_own_needs_its_direction_and_a_figure_to_be_relative_to():
    module, data = network(), inputs()

    def error(candidate):
        return (candidate(data) - module(data)).norm()

    with pytest.raises(sw.Error, match="figure is 0, so no bound can be relative to it"):
        sw.compress(module, data=data, evaluate=error, higher_is_better=False, **QUIETLY)
    with pytest.raises(sw.Error, match="pass higher_is_better=False"):
        sw.compress(module, data=data, evaluate=lambda candidate: 1 + error(candidate), **QUIETLY)


def test_only_the_finalist_is_exported_and_the_status_says_what_goes_on(timed, without_training):
    def evaluate(module):
        weights = module.arrays["0.weight"] if isinstance(module, toy_target.InNumpy) else module[0].weight
        return 1 - (1 - len(weights) / 200) ** 4

    workspace, seen = Workspace.of(wide(), Task(inputs(), None, evaluate)), []
    wanted = compressing.checked_requirements(workspace, None, None, True, 3, ["safetensors", "npz"], 0.4)
    best = compressing.search(workspace, wanted, lambda result: None, on_status=seen.append)
    assert (best.format, best.plan.recipe.precision) == ("npz", "fp16")
    assert 0.75 < best.plan.sparsity <= 0.4**0.25
    assert list(best.table.format).count("npz") == 1
    assert len({each.key for each in timed}) == 3  # the first that held, the last in torch, and the file
    assert list(dict.fromkeys(each.stage for each in seen)) == [each for each in STAGES if each != "distilling"]
    assert (seen[0].bound, seen[-1].bound, seen[-1].leader, seen[-1].budget) == (None, 0.6, best.result, 180)


def test_a_file_that_loses_more_than_its_curve_is_made_again_with_less_removed(timed, without_training):
    def evaluate(module):
        is_file = isinstance(module, toy_target.InNumpy)
        return len(module.arrays["0.weight"] if is_file else module[0].weight) / 200 - 0.2 * is_file

    best = sw.compress(wide(), data=inputs(), evaluate=evaluate, bound=0.3, goal="speed", formats="npz", quiet=True)
    assert list(best.table.metric[best.table.format == "npz"] >= 0.3) == [False, True]
    assert 0.42 < best.plan.sparsity <= 0.5


def test_with_no_option_it_settles_for_size_if_nothing_is_faster(monkeypatch, without_training):
    monkeypatch.setattr(Candidate, "time", lambda candidate, afresh=False: Timing(1, 1, 0))
    best = sw.compress(network(), data=inputs(), formats="compact", quiet=True)
    assert best.metric >= 0.99
    assert best.bytes < best.table.bytes["dense"] / 2
    assert "went for size" in repr(best)


def test_pooling_by_divergence_is_closer_to_the_true_loss_than_the_measurement():
    draw, alone, pooled = random.Random(0), [], []
    for _ in range(200):
        power, truth = draw.uniform(0.8, 1.4), [0.3, 1, 1.6, 2, 2.4, 4, 9]
        errors = [0.8 * loss**0.35 for loss in truth]
        readings = [Reading(draw.gauss(loss, e), e, loss ** (1 / power)) for loss, e in zip(truth, errors, strict=True)]
        alone.append(readings[3].loss - 2)
        pooled.append(expected_loss(readings[3], readings, 2, is_perfect=False) - 2)
    assert math.hypot(*pooled) < 0.55 * math.hypot(*alone)
    assert abs(statistics.mean(pooled)) < 0.15
    assert expected_loss(Reading(3.0), readings, 2, is_perfect=False) == 3


def test_a_winner_that_misses_on_the_confirming_examples_gives_way_to_a_more_careful_one(monkeypatch, without_training):
    module, measure, confirmed = wide(), Part.measure, []

    def harsh_at_first(part, model):
        confirmed.append(model.total_parameters)
        return measure(part, model if confirmed[1:] else sw.load(wide()))

    monkeypatch.setattr(Part, "measure", harsh_at_first)
    best = sw.compress(module, data=labelled(module, 1200), bound=0.9, **QUIETLY)
    assert len(confirmed) == 2
    assert confirmed[0] < confirmed[1] == best.plan.parameters_kept
    assert best.confirmed >= 0.9
    assert "turned down 1 better-looking model" in repr(best)


def test_more_examples_are_read_while_they_are_cheap(monkeypatch, without_training):
    monkeypatch.setattr(curve, "_MAX_POINTS", 1)
    module, read = network(), []
    examples = labelled(module, 1000)
    best = sw.compress(module, data=examples, bound=0.5, minutes=1000, **QUIETLY)
    assert (best.metric.examples, best.confirmed.examples, best.plan.measure().examples) == (100, 100, 64)
    monkeypatch.setattr(judging, "prepare", lambda *given: read.append(given) or prepare(*given))
    monkeypatch.setattr(Trials, "clock", staticmethod(lambda: 4000 * len(read)))
    best = sw.compress(module, data=examples, bound=0.5, minutes=1000, **QUIETLY)
    assert (best.metric.examples, best.confirmed.examples) == (64, 64)


def test_the_command_passes_its_flags_on(monkeypatch, tmp_path, capsys):
    calls = []

    def compress(source, **options):
        calls.append(options)
        raise sw.Error("Pass device='cpu'.")

    monkeypatch.setattr(compressing, "compress", compress)
    (data := tmp_path / "texts.txt").write_text("\n".join(tiny.sentences(20)))
    command = ["compress", "--format", "onnx", "model", "--data", str(data), "--out", str(tmp_path / "out")]
    assert (
        main([*command, "--within", "2%", "--limit", "9", "--length", "7", "--format", "gguf", "--device", "cpu"]) == 1
    )
    [options] = calls
    assert (options["data"].limit, options.pop("data").length) == (9, 7)
    assert options == {
        "within": 0.02,
        "bound": None,
        "goal": None,
        "minutes": 3,
        "formats": ["onnx", "gguf"],
        "device": "cpu",
    }
    assert "Pass --device 'cpu'" in capsys.readouterr().err
    with pytest.raises(SystemExit):
        main([*command, "--within", "2%", "--bound", "0.9"])
    assert re.search("--bound: not allowed with argument --within", capsys.readouterr().err)


def teacher():
    """Its hidden channels are not redundant, so a narrow model has something to learn."""
    return nn.Sequential(nn.Linear(32, 200), nn.Tanh(), nn.Linear(200, 4)).eval()


@pytest.mark.filterwarnings("ignore:.*stay as masked or rounded")
def test_distillation_gives_a_smaller_model_than_repair_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(distilling, "_STEPS_OF_TINY", 150)
    monkeypatch.setattr(distilling, "_ROUNDS", 1)
    module, data = teacher(), list(torch.randn(2048, 32).split(64))
    best = sw.compress(module, data=data, bound=0.85, **QUIETLY)
    recipe, table = best.plan.recipe, best.table
    repaired = table[[not each.distill for each in table.recipe]]
    assert recipe.distill == 150
    assert best.metric >= 0.85
    assert best.bytes < repaired.bytes[repaired.metric >= 0.85].min()
    assert sw.compare({"dense": module, "saved": sw.load(best.save(tmp_path)).load_into(teacher())}, data=data).metric[
        "saved"
    ] == pytest.approx(best.metric, abs=2e-3)


@pytest.mark.parametrize("trouble", ["misses the bound", "Ctrl+C", "no time"])
def test_the_repaired_winner_stands_if_distillation_does_not_deliver(monkeypatch, trouble):
    module, asked, now = teacher(), [], [0]
    real, cost = Candidate.distilled, DistillationCost(0, 1000 if trouble == "no time" else 0.5, 0, 400)

    def distilled(candidate, steps, seconds):
        asked.append(seconds)
        now[0] += seconds
        if trouble == "Ctrl+C":
            raise KeyboardInterrupt
        return real(candidate, steps=1)

    monkeypatch.setattr(Trials, "clock", staticmethod(lambda: now[0]))
    monkeypatch.setattr(Candidate, "distilled", distilled)
    monkeypatch.setattr(Candidate, "distillation_cost", lambda candidate: cost)
    best = sw.compress(module, data=torch.randn(400, 32), evaluate=kept, bound=0.5, minutes=2, **QUIETLY)
    assert (best.plan.recipe.distill, best.metric >= 0.5) == (0, True)
    assert len(asked) == (trouble != "no time")
    assert all(110 < each <= 120 for each in asked)
    assert {"Ctrl+C": "was stopped", "no time": "too little time to distill"}.get(trouble, "") in repr(best)


@pytest.mark.filterwarnings("ignore:.*stay as masked or rounded")
def test_a_leader_that_is_turned_down_is_distilled_before_the_search_steps_back(monkeypatch):
    monkeypatch.setattr(distilling, "_ROUNDS", 1)
    module, seen, confirm = teacher(), [], Trials.confirm
    monkeypatch.setattr(Trials, "confirm", lambda trials, result: seen.append(result) or confirm(trials, result))
    measure, order = Part.measure, []
    monkeypatch.setattr(Part, "measure", lambda part, model: measure(part, model if seen[1:] else sw.load(wide())))
    monkeypatch.setattr(
        Trials, "_add", lambda *given, add=Trials._add: order.append((len(seen), given[1])) or add(*given)
    )
    best = sw.compress(module, data=labelled(module, 1200), bound=0.8, **QUIETLY)
    after = [result.recipe for confirmed, result in order if confirmed]
    assert next(each for each in after if each.distill or each.sparsity < seen[0].recipe.sparsity).distill
    assert best.confirmed >= 0.8


def test_time_is_left_to_step_back_if_distillation_misses_as_well(monkeypatch, timed):
    module, now, confirmed = wide(), [0], []
    measure, attempt, distilled = Part.measure, Trials._measure, Candidate.distilled

    def harsh_twice(part, model):
        confirmed.append(model)
        return measure(part, model if confirmed[2:] else sw.load(wide()))

    def slow(trials, candidate, is_timed):
        now[0] += 20
        return attempt(trials, candidate, is_timed=is_timed)

    def in_vain(candidate, steps, seconds):
        now[0] += seconds
        return distilled(candidate, steps=1)

    monkeypatch.setattr(Trials, "clock", staticmethod(lambda: now[0]))
    monkeypatch.setattr(Part, "measure", harsh_twice)
    monkeypatch.setattr(Trials, "_measure", slow)
    monkeypatch.setattr(Candidate, "distilled", in_vain)
    monkeypatch.setattr(Candidate, "distillation_cost", lambda candidate: DistillationCost(0, 2, 0, 400))
    data = labelled(module, 1200)
    best = sw.compress(module, data=data, bound=0.8, minutes=6, goal="speed", formats="npz", quiet=True)
    assert [each.distill for each in best.table.recipe].count(1) == 2  # in floats, and exported
    assert not best.plan.recipe.distill
    assert best.confirmed >= 0.8


def test_the_curve_leaves_time_for_its_export_also_when_rounding_alone_leads(monkeypatch, timed, without_training):
    now, measure = [0], Trials._measure

    def slow(trials, candidate, is_timed):
        for _ in range(20):
            now[0] += 1
            progress.report("Measuring")
        return measure(trials, candidate, is_timed=is_timed)

    monkeypatch.setattr(Trials, "clock", staticmethod(lambda: now[0]))
    monkeypatch.setattr(Trials, "_measure", slow)
    monkeypatch.setattr(Strategy, "_rounds_first", lambda strategy: True)
    data = labelled(module := wide(), 300)
    best = sw.compress(module, data=data, bound=0.8, goal="speed", minutes=1.6, formats="npz", quiet=True)
    assert best.table.recipe.iloc[1].sparsity == 0
    assert best.plan.recipe.sparsity >= 0.5


def test_many_changed_answers_count_against_a_rough_figure_and_not_against_an_exact_one():
    assert noise.without_good_luck(0, error=0.023, changed=0.08) > 0.015
    assert noise.without_good_luck(0, error=0.002, changed=0.08) < 0.001
    assert noise.without_good_luck(0, error=0.01, changed=0.02) < 0.002
    assert noise.without_good_luck(0.05, error=0.023, changed=0.08) == 0.05


def test_nothing_is_trained_where_that_could_gain_nothing(monkeypatch):
    monkeypatch.setattr(Candidate, "distillation_cost", lambda candidate: pytest.fail("It began to distill."))
    assert sw.compress(wide(), data=inputs(), bound=0, **QUIETLY).plan.recipe.sparsity == curve.MOST
