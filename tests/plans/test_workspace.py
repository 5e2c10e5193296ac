"""What one call has worked out for a model and its examples, the others reuse, for just as long as it holds."""

import gc
import weakref
from collections import Counter
from contextlib import closing

import pytest
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.plans import steps
from tests.tasks import tiny

pytestmark = pytest.mark.filterwarnings("ignore:There is too little", "ignore:The export")
WIDTH = sw.Recipe(0.5, score="obs", pattern="width", repair=True)


@pytest.fixture
def folder(tmp_path):
    tiny.saved("classifier", tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def texts(tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(tiny.sentences(100)), "utf-8")
    return tmp_path / "texts.txt"


@pytest.fixture
def work(monkeypatch):
    """Counts the forward passes of the whole model, and the repairs."""
    counts, architecture = Counter(), transformers.BertForSequenceClassification

    def counted(name, function):
        return lambda *arguments, **named: counts.update([name]) or function(*arguments, **named)

    monkeypatch.setattr(architecture, "forward", counted("passes", architecture.forward))
    monkeypatch.setattr(steps, "repair_model", counted("repairs", steps.repair_model))
    return counts


@pytest.mark.parametrize("is_live", [False, True])
def test_a_second_plan_repeats_no_pass(folder, texts, work, is_live):
    source = transformers.AutoModelForSequenceClassification.from_pretrained(folder) if is_live else folder
    first = sw.plan(source, WIDTH, data=texts)
    measured, before = first.measure(), work.copy()
    second = sw.plan(source, WIDTH, data=texts)
    assert (second.is_repaired, second.measure(), work) == (True, measured, before)
    assert sw.plan(source, sw.Recipe(0, allocation="lamp"), data=texts).measure() == measured.dense
    assert work == before


def test_plans_the_search_and_the_explorer_share_their_figures(folder, texts, work):
    best = sw.compress(folder, data=texts, bound=0.5, formats="safetensors", quiet=True)
    before = work.copy()
    assert sw.plan(folder, best.plan.recipe, data=texts).measure() == best.metric
    assert work == before
    with closing(sw.Explorer(folder, recipe=best.plan.recipe, data=texts)) as view:
        view.wait()
        row = view.results.loc[best.result.label]
        assert (row["metric"], row["bytes"], row["speed"]) == (best.metric, best.bytes, best.speed)
        assert work["repairs"] == before["repairs"]
        before, points = work.copy(), view.curve.set_index("sparsity")["metric"]
        plain = sw.Recipe(0.9, score=view.recipe.score, pattern=view.recipe.pattern, precision=view.recipe.precision)
        assert view.plan.with_recipe(plain, None).measure() == points[0.9]
        assert work == before


def other_weights(module, texts):
    module.classifier.bias.data += torch.tensor([0.0, 1e4])


def other_activation(module, texts):
    module.bert.pooler.activation = torch.nn.Sigmoid()


def other_setting(module, texts):
    module.bert.embeddings.LayerNorm.eps = 1e4


def a_hook(module, texts):
    module.classifier.register_forward_hook(lambda part, inputs, output: -output)


def other_texts(module, texts):
    texts.write_text("\n".join(tiny.sentences(100, seed=1)), "utf-8")


@pytest.mark.parametrize("change", [other_weights, other_activation, other_setting, a_hook, other_texts])
def test_nothing_is_reused_after_a_change(folder, texts, work, change):
    module = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    first = sw.plan(module, sw.Recipe(0), data=texts)
    first.measure()
    passes = work["passes"]
    change(module, texts)
    sw.plan(module, sw.Recipe(0), data=texts).measure()
    assert work["passes"] > passes


def test_nothing_is_reused_of_a_checkpoint_that_was_replaced(folder, texts):
    first = sw.plan(folder, sw.Recipe(0.5), data=texts)
    sw.plan(folder, sw.Recipe(0.9)).save(folder, overwrite=True)
    assert (
        sw.summary(sw.plan(folder, sw.Recipe(0.5), data=texts)).nonzero_parameters
        < sw.summary(first).nonzero_parameters
    )


def test_nothing_outlives_the_last_plan(folder, texts):
    plan = sw.plan(folder, WIDTH, data=texts)
    plan.measure()
    workspace = weakref.ref(plan.workspace)
    del plan
    gc.collect()
    assert workspace() is None
