"""An Explorer that is given examples."""

import pytest

import sparsewidgets as sw
from tests.running.examples import tiny


@pytest.fixture
def view(tmp_path):
    tiny.saved("causal", tmp_path / "causal")
    (tmp_path / "notes.txt").write_text(" ".join(tiny.sentences(20)))
    opened = sw.Explorer(tmp_path / "causal", data=str(tmp_path / "notes.txt"))
    yield opened
    opened.close()


def load(view, source):
    view._handle_msg(
        {"content": {"data": {"method": "custom", "content": {"type": "load", "source": str(source)}}}, "buffers": []}
    )
    view.wait()
    return view.get_state()["_model"]


def test_the_curve_is_the_held_out_metric_of_a_suitable_method(view, tmp_path):
    view.wait()
    plan = sw.plan(tmp_path / "causal", sw.Recipe(score="wanda", pattern="per-output"), data=tmp_path / "notes.txt")
    curve, measured = view.curve.set_index("sparsity")["metric"], plan.measure()
    assert (view.recipe, curve[0.5], curve[0]) == (plan.recipe, measured, measured.dense)
    metric = view.get_state()["_model"]["metric"]
    assert (metric["label"], metric["note"]) == ("Perplexity", f"on {measured.examples} held-out examples")


def test_another_model_prepares_the_examples_again_or_drops_them(view, tmp_path):
    tiny.saved("masked", tmp_path / "masked")
    tiny.saved("vision", tmp_path / "vision")
    load(view, tmp_path / "masked")
    expected = sw.plan(tmp_path / "masked", sw.Recipe(0), data=tmp_path / "notes.txt").measure()
    assert view.curve["metric"][0] == expected
    shown = load(view, tmp_path / "vision")
    assert shown["metric"]["label"] == "Energy kept"
    assert "takes pictures" in str(shown)
