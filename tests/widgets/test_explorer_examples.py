"""An Explorer that is given examples."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

import sparsewidgets as sw
from sparsewidgets.colours import ACCENT
from tests.tasks import tiny
from tests.widgets.front_end import error_of, request, send, shown, upload, write

FOUND = {"text": "", "labels": "", "classes": "", "encoding": ""}


@pytest.fixture
def bare(tmp_path):
    """Opens an Explorer without examples on a model of some kind."""
    opened = []

    def make(kind, **options):
        tiny.saved(kind, tmp_path / kind)
        opened.append(sw.Explorer(tmp_path / kind, **options))
        return opened[-1]

    yield make
    for each in opened:
        each.close()


@pytest.fixture
def view(tmp_path):
    tiny.saved("causal", tmp_path / "causal")
    (tmp_path / "notes.txt").write_text(" ".join(tiny.sentences(20)))
    opened = sw.Explorer(tmp_path / "causal", data=str(tmp_path / "notes.txt"))
    yield opened
    opened.close()


def load(view, source):
    send(view, "load", source=str(source))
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


def test_examples_from_a_path_bring_the_metric_and_a_method_that_uses_them(bare, tmp_path):
    view, path = bare("causal"), tmp_path / "notes.txt"
    path.write_text(" ".join(tiny.sentences(20)))
    assert not shown(view, "_model")["metric"]["measured"]
    view.sparsity = 0.3
    send(view, "examples", path=str(path), **FOUND)
    assert error_of(view) is None
    assert view.recipe == sw.Recipe(0.3, score="wanda", pattern="per-output")
    measured, curve = sw.plan(tmp_path / "causal", view.recipe, data=path).measure(), shown(view, "_curve")
    row = next(each for each in shown(view, "_results")["rows"] if each["metric"] == dict(curve["points"])[0.3])
    assert (row["metric"], row["error"], row["changeError"]) == (measured, measured.error, measured.change_error)
    assert (curve["dense"], shown(view, "_model")["examples"]["name"]) == (measured.dense, "notes.txt")


def test_a_method_that_the_user_chose_stays(bare):
    view = bare("causal")
    write(view, _options=shown(view, "_options") | {"allocation": "global"})
    assert upload(view, {"pasted text": " ".join(tiny.sentences(20)).encode()}, "examples-", **FOUND) is None
    assert view.recipe == sw.Recipe(allocation="global")
    assert shown(view, "_model")["examples"]["name"] == "the pasted text"


@pytest.mark.parametrize("name", ["reviews.csv", "pasted text"])
def test_an_ambiguous_table_is_refused_in_the_words_on_screen_until_its_columns_are_named(bare, tmp_path, name):
    view, classes = bare("classifier"), ["POSITIVE", "NEGATIVE"] * 10
    table = pd.DataFrame({"one": tiny.sentences(20), "two": tiny.sentences(20, seed=1), "label": classes})
    files = {name: table.to_csv(index=False).encode()}
    refusal = upload(view, files, "examples-", **FOUND)
    assert "under Text column" in refusal
    assert str(tmp_path.parent.parent.parent) not in refusal
    assert shown(view, "_model")["examples"]["name"] is None
    assert upload(view, files, "examples-", **FOUND | {"text": "two"}) is None
    data = sw.Examples(list(table["two"]), labels=classes)
    assert view.plan.measure() == sw.plan(tmp_path / "classifier", view.recipe, data=data).measure()
    assert shown(view, "_model")["metric"]["label"] == "Accuracy"


@pytest.mark.parametrize("typed", ["10=negative, 40=1, 20=", '{"10": "NEGATIVE", "40": 1, "20": null}'])
def test_unknown_labels_are_answered_under_classes(bare, tmp_path, typed):
    view, table = bare("classifier"), pd.DataFrame({"text": tiny.sentences(60), "label": [10, 40, 20] * 20})
    table.to_parquet(file := tmp_path / "stars.parquet")
    send(view, "examples", path=str(file), **FOUND)
    assert "under Classes" in error_of(view)
    assert "as in 0=negative" in upload(view, {"a.csv": b"text\nw1"}, "examples-", **FOUND | {"classes": "negative"})
    request(view, "examples", path=str(file), **FOUND | {"classes": typed})
    assert error_of(view) is None
    data = sw.Examples(file, classes={10: 0, 40: 1, 20: None})
    assert view.plan.measure() == sw.plan(tmp_path / "classifier", view.recipe, data=data).measure()
    details = shown(view, "_model")["examples"]["details"]
    assert "8 held out" in details
    assert "text in “text”, labels in “label”" in details


def test_a_file_that_does_not_decode_is_answered_under_encoding(bare):
    view, files = (
        bare("classifier"),
        {"lines.txt": "\n".join(f"{each} é" for each in tiny.sentences(30)).encode("cp1252")},
    )
    assert "under Encoding" in upload(view, files, "examples-", **FOUND | {"encoding": "utf-8"})
    assert upload(view, files, "examples-", **FOUND | {"encoding": "cp1252"}) is None
    assert view.plan.workspace.task.examples.held_out_examples[0].input.endswith(" é")


def test_uploaded_pictures_still_serve_the_next_model(bare, tmp_path):
    view, files = bare("vision"), {}
    for number in range(10):
        Image.new("RGB", (9, 7), (25 * number, 90, 200)).save(buffer := io.BytesIO(), "png")
        files[f"{number}.png"] = buffer.getvalue()
    assert upload(view, files, "examples-", **FOUND) is None
    tiny.saved("vision encoder", tmp_path / "encoder")
    assert load(view, tmp_path / "encoder")["examples"]["details"].startswith("10 rows · 8 to calibrate · 2 held out")


def test_a_language_model_writes_its_own_examples_and_others_say_that_they_cannot(bare):
    writer, classifier = bare("causal"), bare("classifier")
    for view in (writer, classifier):
        send(view, "own-examples")
    assert error_of(writer) is None
    assert shown(writer, "_model")["examples"]["name"] == "the model's own writing"
    assert writer.curve["metric"].iloc[0] < writer.curve["metric"].iloc[-1]
    assert "cannot write its own" in error_of(classifier)


def test_kept_curves_are_a_table_and_a_figure(view, tmp_path):
    view.keep()
    view.recipe = sw.Recipe(score="random")
    view.wait()
    curves = view.curves
    assert curves.drop_duplicates("recipe")["kept"].tolist() == [False, True]
    plan = sw.plan(tmp_path / "causal", sw.Recipe(score="wanda", pattern="per-output"), data=tmp_path / "notes.txt")
    point = curves[curves["kept"] & (curves["sparsity"] == 0.5)].iloc[0]
    assert (point["metric"], point["error"]) == (plan.measure(), plan.measure().error)
    (axes,) = sw.plots.curves(curves).axes
    drawn = [list(line.get_ydata()) for line in axes.lines]
    assert all(list(rows["metric"]) in drawn for _, rows in curves.groupby("recipe"))
    assert "Perplexity" in axes.get_ylabel()


def test_the_static_picture_draws_the_measured_curve(view):
    view.wait()
    bundle = view._repr_mimebundle_()
    png = (bundle[0] if isinstance(bundle, tuple) else bundle)["image/png"]
    chart = np.array(Image.open(io.BytesIO(base64.b64decode(png))))[480:, 130:871]
    accent = (chart == ImageColor.getrgb(ACCENT)).all(2)
    heights = [-accent[:, round(at * 740)].nonzero()[0].mean() for at in view.curve["sparsity"]]
    assert np.corrcoef(heights, view.curve["metric"])[0, 1] > 0.98
