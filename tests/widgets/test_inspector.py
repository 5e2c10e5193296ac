"""The Inspector's kernel side, driven with the messages that the browser sends."""

import gc
import json
import tempfile
import threading
import weakref

import pytest
import torch
import traitlets
from safetensors.torch import save
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.widgets.inspector import payloads
from tests.widgets.front_end import error_of, send, shown, upload, write

FILE = save({"uploaded.weight": torch.ones(3, 3)})


@pytest.fixture
def net():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))


@pytest.fixture
def view(net, tmp_path, monkeypatch):
    (tmp_path / "uploads").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "uploads"))
    widget = sw.Inspector(net, data=torch.randn(5, 4))
    yield widget
    widget.close()


def counted(view):
    counts = view._closeup.value["counts"]
    return sum(counts["positive"] + counts["negative"]) + counts["below"] + counts["above"]


def tell(view, type, chunk=None, **content):
    send(view, type, chunk, **content)
    return error_of(view)


def test_traits(view):
    assert (view.layer, counted(view)) == ("0.weight", 24)
    view.activation, view.bins, view.log_values = "0", 5, True
    assert (counted(view), len(view._closeup.value["counts"]["positive"])) == (30, 5)
    view.layer = "2.bias"
    assert (view.activation, counted(view)) == (None, 2)
    for name, value in {"layer": "2.bais", "activation": "9", "bins": 0, "log_counts": "yes", "limits": "fp4"}.items():
        with pytest.raises(sw.Error):
            setattr(view, name, value)
    assert view.layer == "2.bias"
    with pytest.raises(sw.Error, match="closest is 'data'"):
        sw.Inspector(date=1)


def test_it_links_with_the_explorer(net):
    model = sw.load(net)
    explorer, inspector = sw.Explorer(model), sw.Inspector(model)
    traitlets.link((explorer, "layer"), (inspector, "layer"))
    inspector.layer = "0.bias"
    assert explorer.layer == "0.bias"
    explorer.layer = "2.weight"
    assert counted(inspector) == 12


def test_the_fallbacks_hold_real_figures(view, net):
    data, _ = view._repr_mimebundle_()
    assert "44 parameters" in data["text/plain"]
    assert data["image/png"].startswith("iVBOR")
    assert view.summary.to_dict() == sw.summary(net, data=torch.ones(5, 4)).to_dict()


AWKWARD = {
    "nan": torch.full((2, 2), torch.nan),
    "empty": torch.ones(0, 3),
    "scalar": torch.tensor(3.0),
    "zeros": torch.zeros(2, 2),
    "huge": torch.tensor([-1.7e308, 1.7e308, 5e-324], dtype=torch.float64),
    "large": torch.full((2,), 1e30),
    "complex": torch.ones(2, 2, dtype=torch.complex64),
    "fp8": torch.eye(3).to(torch.float8_e5m2),
    "meta": torch.ones(2, device="meta"),
}


@pytest.mark.filterwarnings("error", "ignore:Deprecated in traitlets", "ignore:The `ipykernel")  # by ipywidgets 7
@pytest.mark.parametrize("source", [AWKWARD, nn.ReLU(), nn.LazyLinear(2)])
def test_awkward_tensors(source):
    view = sw.Inspector(source)
    for name in view.summary.layers.index:
        for view.log_values in (False, True):
            view.layer = name
            assert view._closeup.value["name"] == name
            json.dumps([view._closeup.value, view._tree.value["rows"], view._model.value], allow_nan=False)
    assert view._picture().startswith(b"\x89PNG")


def test_changed_weights_are_noticed(view, net):
    net[2].weight.data.zero_()
    view.wait()
    assert view.stale
    view.layer = "2.weight"
    view.refresh()
    assert (view.stale, view._closeup.value["counts"]["flags"]) == (False, {"dead": "2 of 2 channels dead"})
    assert view.summary.macs == 5 * 36


def test_closing_frees_the_model():
    module = nn.Linear(2, 2)
    view, reference = sw.Inspector(module, data=torch.ones(2)), weakref.ref(module)
    view.close()
    del module
    gc.collect()
    assert (reference(), repr(view)) == (None, "<Inspector, closed>")


def test_an_upload_lives_as_long_as_its_model(view, tmp_path):
    assert upload(view, {"mine.bin": FILE, "config.json": b'{"model_type": "own", "input_features": []}'}) is None
    view.refresh()
    assert (view.summary.name, view.layer, view.summary.config["model_type"]) == ("mine.bin", "uploaded.weight", "own")
    assert len(list((tmp_path / "uploads").glob("sparsewidgets-*"))) == 1
    view.close()
    gc.collect()
    assert list((tmp_path / "uploads").glob("sparsewidgets-*")) == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.bin": FILE[:-5]}, "m.bin is a cut-off"),
        ({"m.bin": b""}, "m.bin is empty"),
        ({"../m.bin": FILE}, "cannot be a file's name"),
        ({"m-1-of-2.bin": FILE}, "m-2-of-2.bin"),
    ],
)
def test_a_failed_upload_keeps_the_model(view, tmp_path, files, message):
    error = upload(view, files)
    assert message in error
    assert str(tmp_path) not in error
    gc.collect()
    assert (view.summary.total_parameters, list((tmp_path / "uploads").glob("sparsewidgets-*"))) == (44, [])


def test_uploads_that_are_too_large_broken_off_or_cancelled(view, tmp_path):
    assert "limit for an upload is 2 GB" in tell(view, "upload", id=1, files=[{"name": "m", "size": 3e9}])
    tell(view, "upload", id=2, files=[{"name": "m", "size": 9}])
    assert "was lost" in tell(view, "chunk", b"abc", id=2, name="m", offset=3)
    tell(view, "dismiss")
    tell(view, "upload", id=3, files=[{"name": "m", "size": len(FILE)}])
    tell(view, "cancel-upload")
    assert tell(view, "chunk", FILE, id=3, name="m", offset=0) is None
    assert (view.summary.total_parameters, list((tmp_path / "uploads").glob("sparsewidgets-*"))) == (44, [])


def test_a_cancelled_load_keeps_the_model(view, monkeypatch):
    started, cancelled = threading.Event(), threading.Event()

    def slow(source):
        started.set()
        cancelled.wait(30)
        return sw.load(nn.Linear(1, 1))

    monkeypatch.setattr(view._handlers["load"].__self__, "_read", slow)
    send(view, "load", source="any")
    started.wait(30)
    send(view, "cancel", lane="load")
    cancelled.set()
    view.wait()
    assert view.summary.total_parameters == 44
    tell(view, "load", source="any")
    assert view.summary.total_parameters == 2
    assert "The data was not run" in view.summary.notes[0]


@pytest.mark.parametrize("spelling", ["e4m3", "fp8 e4m3", torch.float8_e4m3fn])
def test_limits_takes_each_spelling_of_a_format(view, spelling):
    view.log_values, view.limits = True, spelling
    assert view.limits == "fp8 e4m3"
    assert shown(view, "_closeup")["counts"]["span"][1] == 3  # just above 448


def test_the_table_of_formats_counts_as_a_cast_does():
    values = torch.tensor([1e-42, 1e-30, 1e-6, 1e-4, 1.0, 1e3, 6e4, 1e10, 3.4e38])
    view = sw.Inspector({"w": values})
    assert [each["name"] for each in shown(view, "_model")["formats"]] == ["fp16", "bf16", "fp8 e4m3", "fp8 e5m2"]
    assert shown(view, "_closeup")["counts"]["outside"] == [(2, 2), (1, 1), (4, 4), (3, 3)]


def test_cancel_puts_the_controls_back(view, monkeypatch):
    started, release, closeup = threading.Event(), threading.Event(), payloads.closeup

    def slow(*arguments):
        started.set()
        assert release.wait(30)
        progress.check()
        return closeup(*arguments)

    view.activation = "1"
    monkeypatch.setattr(payloads, "closeup", slow)
    write(view, layer="2.weight", activation=None)
    assert started.wait(30)
    write(view, bins=5)
    send(view, "cancel", lane="update")
    release.set()
    view.wait()
    assert (view.layer, view.activation, view.bins, shown(view, "_closeup")["name"]) == ("0.weight", "1", 64, "1")


def flags_of(view):
    return {row["name"]: row["flags"] for row in shown(view, "_tree")["rows"] if row.get("flags")}


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.__setitem__(1, nn.Tanh()),
        lambda net: net[0].requires_grad_(False),
        lambda net: net.append(nn.Linear(4, 1)),
        lambda net: setattr(net[1], "negative_slope", 0.5),
        lambda net: net[2].running_mean.add_(1),
    ],
)
def test_any_change_that_shows_in_the_figures_makes_it_out_of_date(change):
    net, batch = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(), nn.BatchNorm1d(4)), torch.randn(5, 4)
    view = sw.Inspector(net, data=batch)
    net.eval()(batch).sum().backward()
    view.wait()
    assert not view.stale
    change(net)
    view.wait()
    assert shown(view, "stale")
    assert (tell(view, "refresh"), view.stale) == (None, False)
    fresh = sw.Inspector(net, data=batch)
    assert [shown(view, name) for name in ("_model", "_tree")] == [shown(fresh, name) for name in ("_model", "_tree")]


def test_dead_channels_are_named_and_flagged_where_they_first_appear():
    net = nn.Sequential(nn.ZeroPad2d(1), nn.Conv2d(1, 4, 1), nn.ReLU(), nn.Dropout())
    net[1].weight.data[[0, 3]], net[1].bias.data[:] = 0, torch.tensor([9, 9, -9, 9])
    view = sw.Inspector(net, data=torch.rand(2, 1, 3, 3))
    dead = {"dead": "1 of 4 channels dead: number 2"}
    assert flags_of(view) == {"1.weight": {"dead": "2 of 4 channels dead: numbers 0, 3"}, "2": dead}
    write(view, activation="3")
    assert (error_of(view), shown(view, "_closeup")["counts"]["flags"]) == (None, dead)


def test_heavy_tails_are_not_flagged_but_spikes_are():
    weights = {name: torch.randn(size) for name, size in {"tail": 40_000, "spike": 40_000, "small": 768}.items()}
    weights["tail"][:9], weights["spike"][0], weights["small"][0] = 40, 100, 500
    assert flags_of(sw.Inspector(weights)) == {
        "spike": {"outliers": "1 outlier beyond 50σ"},
        "small": {"outliers": "1 outlier beyond 24σ"},
    }


def test_an_output_is_counted_without_its_padding():
    class Embedder(nn.Embedding):
        def forward(self, input_ids, attention_mask):
            return super().forward(input_ids)

    tokens = torch.tensor([[1, 2, 3], [4, 0, 0]])
    view = sw.Inspector(Embedder(5, 2, padding_idx=0), data={"input_ids": tokens, "attention_mask": tokens > 0})
    write(view, activation="(model)")
    assert (error_of(view), counted(view), shown(view, "_closeup")["counts"]["figures"]["zeros"]) == (None, 8, 0)
    assert "without padding" in shown(view, "_closeup")["about"]
