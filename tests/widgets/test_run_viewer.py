"""The viewer's Python side. tests/browser/test_run_viewer.py has the rest."""

import base64
import gc
import io
import math
import shutil
import threading
import time
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from IPython.core.events import EventManager, available_events
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

import sparsewidgets as sw
from sparsewidgets.loss_scaling.gradients import PRESETS
from sparsewidgets.runs import loss_scales
from sparsewidgets.runs.folder import LogFolder
from sparsewidgets.widgets.common import cells, lanes
from sparsewidgets.widgets.run_viewer import catalogue, payloads
from tests.runs.peer import scalar, write_events
from tests.widgets.front_end import error_of, send, shown, write


@pytest.fixture
def run(tmp_path):
    with sw.RunWriter(tmp_path, "first") as writer:
        for step in range(3):
            writer.add_scalars("train", {"accuracy": step / 4, "loss": 3 - step})
            writer.add_histogram("w", torch.randn(50))
        writer.add_text("note", "hello")
        yield writer


@pytest.fixture
def view(run):
    viewer = sw.RunViewer(run.log_dir)
    yield viewer
    viewer.close()


def decoded(numbers):
    return np.frombuffer(numbers["data"], "<f8" if numbers["wide"] else "<f4").tolist()


def sent(view, column="values"):
    """Of the first card's first series, as the browser puts it together."""
    series = view._cards.value[0]["series"][0]
    base = decoded(view._base.value[series["base"]["place"]][column]) if series["base"] else []
    return base + decoded(series["rest"][column])


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_loss_comes_first_and_the_text_form_has_real_figures(view):
    assert (view.runs, view.tags) == (("first",), ("train/loss", "train/accuracy", "w"))
    assert repr(view).split(": ", 1)[1].splitlines() == [
        "1 run, 6 scalars, 3 histograms, 1 text",
        "train/loss in first: 1 at step 2",
        "train/accuracy in first: 0.5 at step 2",
    ]
    assert len(view.data.scalars) == 6


@pytest.mark.parametrize("options", [{}, {"log_x": True, "log_y": True, "smoothing": 0.9, "step": 0}, {"tags": []}])
@pytest.mark.filterwarnings("error", "ignore:Deprecated in traitlets", "ignore:The `ipykernel")  # by ipywidgets 7
def test_the_picture_copes_with_any_values(run, options):
    for step, value in enumerate([math.nan, math.inf, -1, 0] * 500):
        run.add_scalar(r"$\bad$ loss", value, step)
    run.add_scalar("nan", math.nan)
    for name, values in {"empty": [], "equal": [1, 1], "huge": [-1e308, 1e308]}.items():
        run.add_histogram(name, torch.tensor(values, dtype=torch.float64))
    view = sw.RunViewer(run.log_dir, **{"tags": [r"$\bad$ loss", "nan", "empty", "equal", "huge", "w"], **options})
    image = Image.open(io.BytesIO(base64.b64decode(view._repr_mimebundle_()[0]["image/png"])))
    assert ((0x25, 0x63, 0xEB, 255) in {colour for _, colour in image.getcolors(10**6)}) == bool(view.tags)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("runs", ["frist"], "closest is 'first'"),
        ("tags", "loss", "closest is 'train/loss'"),
        ("tags", 3, "no tag 3"),
        ("smoothing", 1, "from 0 to 0.999"),
        ("step", -1, "0 or more"),
        ("follow", "yes", "True or False"),
    ],
)
def test_bad_values_are_refused(view, run, name, value, message):
    before = getattr(view, name)
    with pytest.raises(sw.Error, match=message):
        setattr(view, name, value)
    assert getattr(view, name) == before
    with pytest.raises(sw.Error, match=message):
        sw.RunViewer(run.log_dir, **{name: value})


def test_limits_and_unknown_options(view, run, monkeypatch, tmp_path_factory):
    with pytest.raises(sw.Error, match="closest is 'smoothing'"):
        sw.RunViewer(run.log_dir, smooth=0.5)
    with pytest.raises(sw.Error, match="no TensorBoard event files"):
        sw.RunViewer(tmp_path_factory.mktemp("empty"))
    run.add_scalars("many", dict.fromkeys(range(30), 1))
    view.refresh()
    with pytest.raises(sw.Error, match="up to 24 tags"):
        view.tags = [f"many/{index}" for index in range(30)]
    view.tags = []
    monkeypatch.setattr(catalogue, "MAX_VALUES", 5)
    with pytest.raises(sw.Error, match="6 values to draw"):
        view.tags = ["train/loss", "train/accuracy"]


def test_runs_come_and_go_until_the_user_chooses(view, run):
    sw.RunWriter(run.log_dir, "second").close()
    view.refresh()
    assert view.runs == ("first", "second")
    view.runs = "second"
    sw.RunWriter(run.log_dir, "third").close()
    view.refresh()
    assert view.runs == ("second",)
    shutil.rmtree(run.log_dir / "second")
    view.refresh()
    assert (view.runs, view._listing.value["runs"]) == ((), ["first", "third"])


def test_only_new_rows_are_sent_until_a_restart_changes_old_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(payloads, "_MAX_BYTES_BESIDE_BASE", 80)
    write_events(tmp_path / "tfevents.1", [scalar(step, step, time=step) for step in range(20)])
    view = sw.RunViewer(tmp_path)
    base = view._base.value
    write_events(tmp_path / "tfevents.1", [scalar(2**24 + 1, 7, time=20)])
    view.refresh()
    assert view._base.value is base
    assert (sent(view), sent(view, "steps")) == ([*range(20), 7], [*range(20), 2**24 + 1])
    write_events(tmp_path / "tfevents.2", [scalar(step, -step, time=99) for step in [2, *range(30, 2, -1)]])
    view.refresh()
    assert sent(view) == [0, 1, *range(-2, -31, -1)]


def test_torchs_many_bins_are_joined_without_moving_a_value(tmp_path):
    values = torch.randn(20_000, dtype=torch.float64) * (torch.rand(20_000) < 0.2)
    with SummaryWriter(tmp_path) as writer:
        writer.add_histogram("w", values, 0)
    view = sw.RunViewer(tmp_path)
    edges, below = np.split(np.array(sent(view, "shapes")), 2)
    inner = edges < edges[-1]
    assert below[inner] == pytest.approx([(values.numpy() < edge).mean() for edge in edges[inner]], abs=1e-4)
    assert np.diff(edges)[np.diff(below).argmax()] < 1e-6
    figures = [values.min(), values.max(), values.mean(), values.std(False)]
    assert sent(view)[:5] == pytest.approx([20_000, *map(float, figures)])


def test_following_stops_and_frees_everything_on_close(run, monkeypatch):
    monkeypatch.setattr(lanes, "FOLLOW_SECONDS", 0.01)
    threads = set(threading.enumerate())
    viewers = [sw.RunViewer(run.log_dir, follow=True)]
    run.add_scalar("train/loss", 0.25)
    eventually(lambda: sent(viewers[0]) == [3, 2, 1, 0.25])
    viewers[0].close()
    with pytest.raises(sw.Error, match="closed"):
        viewers[0].refresh()
    eventually(lambda: set(threading.enumerate()) <= threads)
    alive = weakref.ref(viewers.pop())
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "tag", ["precision/loss_scale", "Train/Samples/loss_scale", "loss-scale", "train/grad_scale", "amp/scale", "scale"]
)
def test_common_names_of_a_loss_scale(tag):
    assert loss_scales.looks_like_one(tag)


@pytest.mark.parametrize("tag", ["loss", "logit_scale", "loss_scaled", "loss_scale/overflow", "scaler/growth_tracker"])
def test_names_that_are_no_loss_scale(tag):
    assert not loss_scales.looks_like_one(tag)


def test_what_mixed_precision_logs_gives_its_history_back(tmp_path):
    module = torch.nn.Linear(4, 1)
    with sw.RunWriter(tmp_path, "run") as run:
        scaler = sw.LossScaler(init_scale=2.0**17, growth_interval=3)
        mixed = sw.MixedPrecision(torch.optim.SGD(module.parameters(), 0.01), scaler, log=run)
        for _ in range(20):
            mixed.backward(module(torch.randn(8, 4)).half().mean())
            mixed.step()
    columns = ["step", "overflow", "scale"]
    found = loss_scales.history(LogFolder(tmp_path), "run", "precision/loss_scale")
    assert 0 < found["overflow"].sum() < 20
    assert found[columns].to_dict("list") == mixed.history[columns].to_dict("list")


@pytest.mark.parametrize("name", PRESETS)
def test_a_logged_history_keeps_its_verdict(tmp_path, name):
    history = sw.simulate(name)
    with sw.RunWriter(tmp_path) as run:
        run.log(history)
    view = sw.RunViewer(tmp_path)
    assert str(view.scaler_lab().verdict) == str(sw.diagnose(history))
    assert view.data.text.set_index("tag")["text"]["precision/verdict"] == str(sw.diagnose(history))


def test_a_scaler_lab_needs_one_series(view, run):
    with pytest.raises(sw.Error, match="no scalar 'amp'"):
        view.scaler_lab(tag="amp")
    run.add_scalars("amp", {"loss_scale": 2, "grad_scale": 4})
    view.refresh()
    with pytest.raises(sw.Error, match="Several series fit"):
        view.scaler_lab()


def test_a_choice_that_cannot_be_drawn_is_taken_back(view, monkeypatch):
    tags, rows = view.tags, payloads._rows
    monkeypatch.setattr(payloads, "_rows", lambda kind, *rest: 1 / 0 if kind == "text" else rows(kind, *rest))
    write(view, tags=["note"])
    assert "ZeroDivisionError" in error_of(view)
    assert view.tags == tags == tuple(card["tag"] for card in view._cards.value)


@pytest.mark.parametrize("folder", ["", "not/there"])
def test_a_folder_is_followed_before_it_has_runs(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(lanes, "FOLLOW_SECONDS", 0.01)
    views = [sw.RunViewer(tmp_path / folder, follow=True, **names) for names in ({}, {"runs": "b", "tags": ["y"]})]
    assert shown(views[0], "_facts")["problems"] == []
    assert "0 runs" in views[0]._repr_mimebundle_()[0]["text/plain"]
    for name in "ab":
        write_events(tmp_path / folder / name / "tfevents", [scalar(0, 1, tag="x"), scalar(0, 2, tag="y")])
    eventually(lambda: [(each.runs, each.tags) for each in views] == [(("a", "b"), ("x", "y")), (("b",), ("y",))])
    for each in views:
        each.close()


def test_a_file_that_holds_no_events_is_not_waited_for(tmp_path):
    (tmp_path / "log.txt").touch()
    with pytest.raises(sw.Error, match="no TensorBoard event files"):
        sw.RunViewer(tmp_path / "log.txt", follow=True)


def refreshed(view):
    send(view, "refresh")
    assert error_of(view) is None
    return view


def test_a_live_run_displaces_the_longest_silent_one_but_live_runs_do_not_take_turns(tmp_path):
    def log(runs, time):
        for place, run in enumerate(runs):
            write_events(tmp_path / run / "tfevents", [scalar(time, 1, time=time + place)])

    log("01234567", 10)
    view = sw.RunViewer(tmp_path)
    log("8", 20)
    assert "".join(refreshed(view).runs) == "12345678"
    assert shown(view, "_cards")[0]["series"][-1]["run"] == "8"
    for moment in (30, 40):
        log("123456780", moment)
        assert "".join(refreshed(view).runs) == "12345678"
    log("0", 50)
    assert "".join(refreshed(view).runs) == "23456780"


def test_new_tags_leave_the_cards_where_they_are(view, run):
    before = view.tags
    for step in range(3):
        run.add_scalars("a", {f"loss{index}": 1 for index in range(5)}, step)
        run.add_histogram("a/w", torch.ones(2), step)
    assert refreshed(view).tags == (*before, "a/loss0", "a/loss1")
    run.add_scalars("0", {"loss": 1}, 0)
    run.add_scalars("0", {"loss": 1}, 1)
    assert refreshed(view).tags == (*before, "a/loss0", "a/loss1")


def test_a_rerun_into_the_same_folder_says_what_it_replaced(tmp_path):
    write_events(tmp_path / "run/tfevents.1", [scalar(step, 1, time=1) for step in range(100)])
    write_events(tmp_path / "run/tfevents.2", [scalar(100, 1, time=2)])
    view = sw.RunViewer(tmp_path)
    assert shown(view, "_facts")["notes"] == []
    write_events(tmp_path / "run/tfevents.3", [scalar(0, 2, time=3)])
    (note,) = shown(refreshed(view), "_facts")["notes"]
    assert note.startswith("run was written again over the same steps, which replaced 101 earlier values")
    assert note in repr(view)


def test_names_are_cut_where_they_are_alike():
    names = [f"Dec25_22-0{minute}-20_a-very-long-name-of-a-host.example" for minute in (1, 5)]
    endings = catalogue.shared_endings([*names, "base", "v1/train", "v2/train"])
    assert [catalogue.shortened(name, endings[name], 24) for name in names] == [name[:23] + "…" for name in names]
    assert (endings["v1/train"], "base" in endings) == ("/train", False)


def test_a_running_cell_reads_ahead_and_leaves_the_viewer_as_it_is(run, monkeypatch):
    events = EventManager(None, available_events)
    monkeypatch.setattr(cells, "get_ipython", lambda: SimpleNamespace(events=events))
    monkeypatch.setattr(lanes, "FOLLOW_SECONDS", 0.01)
    threads = set(threading.enumerate())
    view = sw.RunViewer(run.log_dir)
    events.trigger("post_run_cell", None)
    eventually(lambda: set(threading.enumerate()) <= threads)

    events.trigger("pre_run_cell", None)
    write_events(run.log_dir / "second/tfevents", [scalar(0, 9, tag="train/loss")])
    eventually(lambda: (ahead := shown(view, "_ahead")) and len(ahead["cards"][0]["series"]) == 2)
    assert (view.runs, view.data.names) == (("first",), ["first"])
    events.trigger("post_run_cell", None)
    write(view, follow=True, runs=["second"])
    assert (error_of(view), view.runs, sent(view), shown(view, "_ahead")) == (None, ("second",), [9], None)
    view.close()
    assert not events.callbacks["pre_run_cell"]


def test_a_viewer_that_left_the_page_reads_only_when_it_is_asked(run, monkeypatch):
    monkeypatch.setattr(lanes, "FOLLOW_SECONDS", 0.01)
    left, watched = (sw.RunViewer(run.log_dir, follow=True) for _ in range(2))
    send(left, "hidden", view="only")
    for value in (5, 6):
        time.sleep(0.05)
        run.add_scalar("train/loss", value)
        eventually(lambda value=value: sent(watched)[-1] == value)
    assert sent(left) == [3, 2, 1]
    assert len(left.data.scalars) == 8
    left.close()
    watched.close()
