"""The change from the dense model and its error, against scipy and in simulated draws of examples."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import f1_score, recall_score

import sparsewidgets as sw
from sparsewidgets.checkpoints.transformers_adapter.tasks import Purpose
from sparsewidgets.search import curve
from sparsewidgets.tasks.kinds.classifier import Classifier
from sparsewidgets.tasks.metrics import Metric, Objective, f1, rank_correlation, ratio
from tests.tasks import tiny

SHARE, LOSS = Metric("Share", True, True), Metric("Loss", False)


def as_they_are(rows, dense):
    return rows


def measure(objective, rows, dense):
    return objective.measure(torch.as_tensor(rows), torch.as_tensor(dense), Purpose())


def accuracies(draw, count):
    dense = draw.random(count) < 0.86
    return dense ^ (draw.random(count) < np.where(dense, 0.03, 0.08)), dense


def losses(draw, count):
    tokens = draw.integers(20, 256, count)
    dense = draw.normal(4, 0.5, count)
    return [np.stack([each * tokens, tokens], 1) for each in (dense + draw.normal(0.1, 0.05, count), dense)]


def entities(draw, count):
    true = draw.poisson(2, count)
    matched, wrong = draw.binomial(true, 0.9), draw.poisson(0.2, count)
    kept, more = draw.binomial(matched, 0.95), wrong + draw.poisson(0.05, count)
    return [np.stack([hits, hits + misses, true], 1) for hits, misses in ((kept, more), (matched, wrong))]


def ratings(draw, count):
    label = draw.normal(size=count)
    dense = label + draw.normal(0, 0.6, count)
    return [np.stack([each, label.round()], 1) for each in (dense + draw.normal(0, 0.3, count), dense)]


def gains(draw, count):
    dense = draw.geometric(0.7, count)
    moved = (dense + draw.choice([-1, 0, 1, 8], count, p=[0.05, 0.85, 0.08, 0.02])).clip(1)
    return [np.where(rank <= 10, 1 / np.log2(rank + 1), 0) for rank in (moved, dense)]


SIMULATED = {
    "accuracy": (Objective(SHARE, as_they_are), accuracies),
    "perplexity": (Objective(LOSS, as_they_are, lambda scores: math.exp(ratio(scores))), losses),
    "entity F1": (Objective(SHARE, as_they_are, f1), entities),
    "Spearman": (Objective(Metric("Spearman", True), as_they_are, rank_correlation, is_stepwise=True), ratings),
    "nDCG": (Objective(SHARE, as_they_are), gains),
}


def test_the_error_of_a_mean_is_that_of_the_paired_t_test():
    dense, noise = np.random.default_rng(0).normal(size=(2, 300))
    rows = dense + 0.1 * noise + 0.02
    found = measure(Objective(LOSS, as_they_are), rows, dense)
    assert found.change / found.change_error == pytest.approx(stats.ttest_rel(rows, dense).statistic)
    assert found.error == pytest.approx(stats.sem(rows))
    assert found.change_error < found.error / 5


@pytest.mark.parametrize("name", SIMULATED)
def test_the_error_is_near_that_of_a_paired_bootstrap(name):
    objective, simulate = SIMULATED[name]
    rows, dense = map(torch.as_tensor, simulate(np.random.default_rng(0), 1000))

    def change(at):
        return objective.value(rows[at]) - objective.value(dense[at])

    expected = stats.bootstrap([np.arange(1000)], change, n_resamples=300, method="percentile", random_state=0)
    assert measure(objective, rows, dense).change_error == pytest.approx(expected.standard_error, rel=0.2)


@pytest.mark.parametrize("name", SIMULATED)
def test_two_errors_cover_the_true_change_even_on_few_examples(name):
    (objective, simulate), draw = SIMULATED[name], np.random.default_rng(1)
    ours, dense = (objective.value(torch.as_tensor(each)) for each in simulate(draw, 200_000))
    found = [measure(objective, *simulate(draw, 24)) for _ in range(100)]
    assert np.mean([abs(each.change - (ours - dense)) <= 2 * each.change_error for each in found]) >= 0.9


@pytest.mark.parametrize("name", ["accuracy", "entity F1", "Spearman", "nDCG"])
def test_no_changed_answer_among_few_does_not_mean_no_error(name):
    objective, simulate = SIMULATED[name]
    for count in (10, 1000):
        dense = simulate(np.random.default_rng(0), count)[1]
        found = measure(objective, dense.copy(), dense)
        assert found.change == 0
        assert 2 * found.change_error == pytest.approx(3 / count, rel=0.1)  # the rule of three


def test_the_ways_to_combine_scores_agree_with_scipy_and_scikit_learn():
    draw = np.random.default_rng(0)
    pairs, (true, predicted) = ratings(draw, 50)[0], draw.random((2, 50, 4)) < 0.4
    assert rank_correlation(torch.as_tensor(pairs)) == pytest.approx(stats.spearmanr(pairs).statistic)
    counts = np.stack([(true & predicted).sum(1), predicted.sum(1), true.sum(1)], 1)
    assert f1(torch.as_tensor(counts)) == pytest.approx(f1_score(true, predicted, average="micro"))
    assert math.isnan(measure(SIMULATED["entity F1"][0], counts[:1], counts[1:2]).change_error)


def test_a_rare_class_that_really_lost_is_named_before_a_class_of_one():
    labels = np.repeat([0, 1, 2], [500, 50, 1])
    dense = np.where((np.arange(551) >= 530) & (labels == 1), 0, labels)
    pruned = dense.copy()
    pruned[:10], pruned[500:507], pruned[550] = 1, 0, 0
    rows = [np.stack([each, np.ones(551), labels], 1) for each in (pruned, dense)]
    found = measure(Classifier().objective(labelled=True), *rows)
    recalls = [recall_score(labels, each, average=None)[1] for each in (dense, pruned)]
    assert found.lost_most == ("1", *map(pytest.approx, recalls), 50)
    assert found.same == pytest.approx(np.mean(pruned == dense))
    assert "change: -3.3 ± 0.8 points; 96.7% of the answers stay the same; the class “1” lost most" in repr(found)
    rows[0][:550] = rows[1][:550]
    assert measure(Classifier().objective(labelled=True), *rows).lost_most is None


@pytest.mark.filterwarnings("ignore:Layers with")
def test_the_count_of_examples_to_calibrate_on_includes_those_of_a_repair():
    module, inputs = torch.nn.Linear(8, 3), torch.randn(1000, 8)
    plan = sw.plan(module, sw.Recipe(0.5, score="obs"), data=sw.Examples((inputs, module(inputs).argmax(1))))
    plain = sw.plan(module, sw.Recipe(0.5, score="wanda"), data=plan.workspace.task.examples.examples)
    assert [each.measure().calibrated for each in (plan, plain, plan.at(0))] == [800, 512, 512]


@pytest.mark.filterwarnings("ignore:The exported model is worse")
def test_the_figures_and_the_columns_are_shown_everywhere_and_stay_text(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(curve, "_MAX_POINTS", 1)
    module, tokenizer = tiny.saved("classifier", folder := tmp_path / "model")
    texts, column = list(dict.fromkeys(tiny.sentences(300))), "<img src=x> [a](b)\x1b"
    logits = module(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    module.classifier.bias.data = -logits.median(0).values  # so that both answers are common
    module.save_pretrained(folder)
    labels = (logits + module.classifier.bias).argmax(1).tolist()
    rows = "".join(f"{text},{label}\n" for text, label in zip(texts, labels, strict=True))
    (file := tmp_path / "private.csv").write_text(f"{column},gold\n{rows}")
    data = sw.Examples(file, text=column, labels="gold")
    plan = sw.plan(folder, sw.Recipe(0.6), data=data)
    found = plan.measure()
    assert (found.rows, found.examples, found.calibrated) == (300, 60, 128)
    assert found.change == found - found.dense < 0
    assert found.lost_most.name in ("NEGATIVE", "POSITIVE")

    table = sw.compare({"dense": folder, "pruned": plan}, data=data)
    shown = table[["change", "change_error", "same", "lost_most"]]
    assert list(shown.loc["pruned"]) == [found.change, found.change_error, found.same, found.lost_most.name]
    assert list(shown.loc["dense"])[:3] == [0, 0, 1]

    card = (plan.save(tmp_path / "out") / "README.md").read_text("utf-8")
    assert all(each in card for each in (found.describe_change(), *found.describe_answers(), r"\<img src=x\> \[a\]"))
    best = sw.compress(folder, data=data, bound=0.5, formats="safetensors")
    report = best.report(tmp_path / "report.html").read_text("utf-8")
    assert "&lt;img src=x&gt;" in report
    assert all(each in report for each in (best.metric.describe_change(), "stay the same"))
    searched = (best.save(tmp_path / "best") / "README.md").read_text("utf-8")
    for text in (repr(found), table.attrs["data"], card, searched, report, repr(best), capsys.readouterr().out):
        assert all(each in text for each in ("300 rows", "“gold”"))
        assert not any(each in text for each in ("\x1b", "private", str(tmp_path)))
