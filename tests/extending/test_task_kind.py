"""A new kind of task is one file and one entry in the table."""

from contextlib import closing

import pandas as pd
import pytest
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.tasks import kinds
from tests.extending.toy_kind import Rating
from tests.tasks import tiny
from tests.widgets.front_end import error_of, send, shown, write

STARS = {text: 1 + number % 9 / 2 for number, text in enumerate(tiny.sentences(30))}
TOKENIZER = tiny.tokenizer(wrapped=True)


@pytest.fixture
def model(tmp_path):
    transformers.BertForSequenceClassification(
        transformers.BertConfig(**tiny.TEXT_SIZES, num_labels=1)
    ).save_pretrained(tmp_path / "model")
    TOKENIZER.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture
def table(tmp_path):
    pd.DataFrame({"text": STARS.keys(), "stars": STARS.values()}).to_csv(tmp_path / "stars.csv", index=False)
    return tmp_path / "stars.csv"


@pytest.fixture
def entered(monkeypatch):
    monkeypatch.setattr(kinds, "KINDS", [Rating(), *kinds.KINDS])


@pytest.fixture
def examples(table):
    return sw.Examples(tiny.sentences(20, seed=1), labels=[3] * 20, test=table)


@torch.no_grad()
def ratings(module, texts):
    return module.eval()(**TOKENIZER(list(texts), padding=True, return_tensors="pt")).logits[:, 0].tolist()


def stars_off(module, texts=STARS):
    return sum(abs(rating - STARS[text]) for text, rating in zip(texts, ratings(module, texts), strict=True)) / len(
        texts
    )


def test_without_its_entry_the_kind_is_unknown(model, table):
    assert sw.plan(model, sw.Recipe(), data=table).measure().name != "Stars off"
    with pytest.raises(sw.Error, match="Unknown kind 'rating'"):
        sw.Examples(table, kind="rating")


@pytest.mark.usefixtures("entered")
@pytest.mark.filterwarnings("ignore:.*worse than the dense one")
def test_a_plan_is_scored_measured_and_saved_with_its_metric(model, examples, tmp_path):
    plan = sw.plan(model, sw.Recipe(0.5, score="gradient"), data=examples)
    measured = plan.measure()
    assert (measured.name, measured.higher_is_better, measured.examples) == ("Stars off", False, 30)
    assert [measured, measured.dense] == pytest.approx(
        [stars_off(plan.at(at).to_module()) for at in (0.5, 0)], rel=1e-4
    )
    assert repr(measured) in (plan.save(tmp_path / "export") / "README.md").read_text("utf-8")


@pytest.mark.usefixtures("entered")
def test_a_module_of_the_users_takes_the_kind_by_name(table):
    module = torch.nn.Sequential(torch.nn.EmbeddingBag(51, 8), torch.nn.Linear(8, 1))
    examples = sw.Examples(table, processor=TOKENIZER, kind="rating")
    assert sw.plan(module, sw.Recipe(0), data=examples).measure().name == "Stars off"


@pytest.mark.usefixtures("entered")
def test_compress_holds_the_metric_to_its_bound(model, examples):
    bound = 1.2 * stars_off(transformers.AutoModelForSequenceClassification.from_pretrained(model))
    best = sw.compress(model, data=examples, bound=bound, formats="safetensors", quiet=True)
    assert (best.metric.name, best.metric <= bound) == ("Stars off", True)
    assert best.metric == pytest.approx(stars_off(best.plan.to_module()), rel=1e-2)


@pytest.mark.usefixtures("entered")
def test_the_explorer_asks_for_its_examples_and_shows_its_metric_and_outputs(model, table):
    with closing(sw.Explorer(model)) as view:
        form = shown(view, "_model")["examples"]["form"]
        assert (form["advice"], form["samplePath"], form["hasLabels"]) == (Rating.advice, "stars.csv", True)

        send(view, "examples", path=str(table), text="", labels="", classes="", encoding="")
        assert error_of(view) is None
        facts = shown(view, "_model")
        assert (
            facts["examples"]["details"] == "30 rows · 24 to calibrate · 6 held out · text in “text”, labels in “stars”"
        )
        assert (facts["metric"]["label"], view.recipe) == ("Stars off", sw.Recipe(score="wanda", allocation="global"))

        write(view, _tab="outputs")
        assert error_of(view) is None
        outputs, pruned = shown(view, "_predictions")["comparison"], view.plan.to_module()
        texts = [case["text"] for case in outputs["cases"]]
        assert outputs["summary"] == "6 ratings."
        assert [float(case["answers"][1]) for case in outputs["cases"]] == pytest.approx(
            ratings(pruned, texts), abs=1e-3
        )
        assert dict(shown(view, "_curve")["points"])[0.5] == pytest.approx(stars_off(pruned, texts), rel=1e-4)
