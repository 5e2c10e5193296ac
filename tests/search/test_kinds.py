"""The search, its report, `compare`, `sensitivity` and `find_sparsity`, with each kind of task."""

import time

import numpy as np
import pytest

import sparsewidgets as sw
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.search import curve
from sparsewidgets.search.judging import Judge
from sparsewidgets.tasks.task import Task
from tests.tasks import test_kinds, tiny
from tests.widgets.saved_page import SavedPage

PASSAGES = [f"{each} <b>" for each in dict.fromkeys(tiny.sentences(340, 3, (12, 12)))]
PAIRS = [(" ".join(passage.split()[at : at + 5]), passage) for passage in PASSAGES for at in (0, 2, 4)]
TEXTS = PASSAGES[:25]
#: The model, its examples, the metric, and what holds its answers in the report.
KINDS = {
    "embedder": ("embedder", sw.Examples(PAIRS[:48], kind="embedder"), "nDCG@10", "hits"),
    "neighbours": ("embedder", sw.Examples(TEXTS, kind="embedder"), "Neighbours kept", "hits"),
    "reranker": ("reranker", PAIRS[:48], "nDCG@10", "hits"),
    "tagger": ("tagger", TEXTS, "Entity F1 against dense", "marks"),
    "answerer": ("answerer", PAIRS[:48], "Answer F1 against dense", "marks"),
    "regression": ("regression", TEXTS, "Relative squared error", "answers"),
    "several": ("several", TEXTS, "F1 against dense", "answers"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    found = {name: test_kinds.saved(name, tmp_path_factory.mktemp(name)) for name in test_kinds.HEADS}
    tiny.saved("encoder", folder := tmp_path_factory.mktemp("embedder"))
    return found | {"embedder": folder}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_searched_compared_and_reported(models, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(curve, "_MAX_POINTS", 1)
    name, data, metric, shown = KINDS[kind]
    broken = sw.plan(models[name], sw.Recipe(0.8), data=data)
    worst = broken.measure()
    assert (worst.name, worst.change != 0, worst.change_error > 0) == (metric, True, True)
    row = sw.compare({"dense": models[name], "broken": broken}, data=data).loc["broken"]
    assert (row.metric, row.change, row.change_error) == (worst, worst.change, worst.change_error)
    assert np.isfinite(sw.sensitivity(models[name], data, levels=[0.5])).all(axis=None)

    bound = 0 if worst.higher_is_better else 1e9
    found = sw.find_sparsity(models[name], sw.Recipe(pattern="2:4"), bound=bound, data=data)
    assert (found.sparsity, found.metric.name) == (0.5, metric)

    best = sw.compress(models[name], data=data, bound=bound, formats="safetensors", quiet=True)
    assert best.metric == best.plan.measure()
    assert best.plan.recipe.pattern == "structured"
    page = SavedPage(best.report(tmp_path / "report.html", quote_examples=True))
    cases = page.traits["_predictions"]["comparison"]["cases"]
    assert shown == "answers" or (cases and all(each[shown] for each in cases))  # few plain answers change
    assert "b" not in page.tags
    assert best.metric.describe_change() in page.text


@pytest.mark.parametrize(("name", "test_limit"), [("embedder", None), ("reranker", 70), ("answerer", 130)])
def test_halves_share_no_query_and_no_passage_and_search_the_same_corpus(models, name, test_limit):
    data = sw.Examples(PAIRS, kind="embedder" if name == "embedder" else None, test_limit=test_limit)
    calibration = Calibration(model := sw.load(models[name]), Task(data))
    judge, pruned = Judge(calibration, time.monotonic, 0), sw.plan(model, sw.Recipe(0.5)).to_model()
    halves, passages = [judge._choosing, judge.confirming], dict(PAIRS)
    first, second = (
        {
            passages[each.input if isinstance(each.input, str) else each.input[0]]
            for each in half.examples.held_out_examples
        }
        for half in halves
    )
    assert not first & second
    figures, whole = [half.measure(pruned) for half in halves], calibration.measure(pruned, None)
    assert abs(figures[0].examples - figures[1].examples) <= 3
    assert abs(figures[0].dense - figures[1].dense) < 0.05
    assert sum(each * each.examples for each in figures) / whole.examples == pytest.approx(whole)
