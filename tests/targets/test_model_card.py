"""The warning for an export that was measured to be worse than the dense model."""

import math

import pytest
import torch

import sparsewidgets as sw
from sparsewidgets.targets.model_card import warnings_on
from sparsewidgets.tasks.metrics import Measurement, Metric
from tests.tasks import tiny

ACCURACY, PERPLEXITY = Metric("Accuracy", True, True), Metric("Perplexity", False)


@pytest.mark.parametrize(
    ("metric", "value", "error", "dense", "warns"),
    [
        (ACCURACY, 0.075, 0.05, 0.7, True),
        (ACCURACY, 0.4, 0.01, 0.7, True),
        (ACCURACY, 0.55, 0.1, 0.7, True),
        (ACCURACY, 0.67, 0.01, 0.7, True),
        (ACCURACY, 0.67, 0.02, 0.7, False),
        (ACCURACY, 0.695, math.nan, 0.7, False),
        (PERPLEXITY, 350, 40, 58, True),
        (PERPLEXITY, math.nan, math.nan, 58, True),
        (PERPLEXITY, 63, 4, 58, False),
        (PERPLEXITY, 20, 1, 58, False),
        (Metric("Relative error", False), 1e-4, 1e-5, 0, False),
        (Metric("Relative error", False), 0.2, 0.01, 0, True),
    ],
)
def test_only_a_clear_or_large_loss_is_warned_of(metric, value, error, dense, warns):
    measured = Measurement(value, metric, 3 * error, dense, 40)
    measured.change_error = error
    assert bool(warnings_on(measured)) == warns


@pytest.mark.filterwarnings("ignore:Without repair")
def test_with_examples_an_export_is_measured_first_and_says_what_changed(tmp_path):
    module, tokenizer = tiny.saved("classifier", tmp_path / "model")
    logits = module(**tokenizer(tiny.sentences(400), padding=True, return_tensors="pt")).logits
    module.classifier.bias.data = -logits.median(0).values  # so that both answers are common
    module.save_pretrained(tmp_path / "model")
    plan = sw.plan(tmp_path / "model", sw.Recipe(0, pattern="width"), data=tiny.sentences(400))
    assert plan.write(tmp_path / "good") == []
    assert "Agreement 100.0%" in (tmp_path / "good/README.md").read_text("utf-8")

    with pytest.warns(UserWarning, match="worse than the dense one: Agreement") as caught:
        folder = plan.at(0.9).save(tmp_path / "narrow")
    measured = repr(plan.at(0.9).measure())
    assert measured in str(caught[0].message)
    assert measured in (folder / "README.md").read_text("utf-8")


def test_no_figure_from_before_training_goes_into_the_card(tmp_path):
    module = torch.nn.Linear(8, 8)
    plan = sw.plan(module, sw.Recipe(0.3), data=torch.randn(16, 8))
    plan.measure()
    assert "Output similarity" in (plan.save(tmp_path / "before") / "README.md").read_text("utf-8")
    plan.apply(module).weight.data.mul_(-1)
    assert "quality was not measured" in (plan.save(tmp_path / "after") / "README.md").read_text("utf-8")
