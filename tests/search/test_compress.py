"""The search for the best model within a bound, its report and its command."""

import itertools
import random
import re
import time
from collections import OrderedDict
from contextlib import closing

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.analysis.calibration import Calibration
from sparsewidgets.cli import main
from sparsewidgets.plans.candidate import Candidate
from sparsewidgets.plans.results import Result
from sparsewidgets.pruning.structure import DIMENSIONS
from sparsewidgets.search import trials
from sparsewidgets.search.judging import Judge
from sparsewidgets.search.table import result_table
from sparsewidgets.targets.onnx import runtime as onnx_runtime
from sparsewidgets.tasks.metrics import Metric
from sparsewidgets.tasks.task import Task
from tests.tasks import tiny
from tests.widgets.saved_page import SavedPage

IN_TORCH = {"formats": ["safetensors", "compact"], "quiet": True}


@pytest.fixture
def without_onnx(monkeypatch):
    monkeypatch.setattr(onnx_runtime, "find_spec", lambda name: None)


def network():
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4)).eval()


def inputs(count=400):
    return torch.randn(count, 4) @ torch.randn(4, 32, generator=torch.Generator().manual_seed(0))


def labelled(module, count, **options):
    rows = inputs(count)
    return sw.Examples(list(rows), labels=module(rows).argmax(1), processor=lambda row: row, **options)


def weights_in(folder):
    return next(folder.glob("model*.safetensors")).stat().st_size


def test_the_saved_answer_has_the_size_and_the_metric_that_were_reported(tmp_path, capsys):
    module, data, unseen = network(), inputs(), inputs()
    expected = module(unseen).detach()

    def error(candidate):
        return (candidate(unseen).float() - expected).norm() / expected.norm()

    best = sw.compress(module, data=data, evaluate=error, higher_is_better=False, bound=0.1, formats="compact")
    table, folder = best.table, best.save(tmp_path)
    assert best.bytes == weights_in(folder) == table.bytes[table.metric <= 0.1].min() < table.bytes["dense"] / 3
    loaded = sw.load(folder).load_into(network())
    assert error(loaded).item() == pytest.approx(
        best.metric, abs=1e-3 if best.plan.recipe.precision == "bf16" else 1e-6
    )
    assert torch.equal(module(unseen), expected)
    assert len(capsys.readouterr().out.splitlines()) == len(table)
    assert "not confirmed on other examples" in (folder / "README.md").read_text()


def test_the_winner_is_confirmed_on_examples_that_it_was_not_chosen_on():
    module = network()
    examples = labelled(module, 1200, test_limit=240)
    best = sw.compress(module, data=examples, bound=0.9, **IN_TORCH)
    assert (best.metric.examples, best.confirmed.examples) == (120, 120)
    on_all = best.plan.measure()
    assert on_all.examples == 240
    assert on_all == pytest.approx((best.metric + best.confirmed) / 2)
    assert re.search("chose it on.*kept back to confirm it", repr(best), re.S)


@pytest.mark.parametrize(("count", "test_limit"), [(100, None), (1200, None), (1200, 240)])
def test_no_example_serves_twice(count, test_limit):
    module = network()
    calibration = Calibration(sw.load(module), Task(labelled(module, count, test_limit=test_limit)))
    judge = Judge(calibration, time.monotonic, 0)
    parts = [calibration.task.more_data(calibration.model)]
    parts += [part.examples.held_out for part in (judge._choosing, judge.confirming) if part]
    rows = [{tuple(row.tolist()) for batch in part for row in batch[0]} for part in parts]
    assert len(rows) == (2 if count == 100 else 3)
    assert not any(one & other for one, other in itertools.combinations(rows, 2))


def test_if_nothing_meets_the_bound_the_closest_is_named(without_onnx):
    with pytest.raises(sw.BoundNotMet, match=r"Nothing smaller keeps.*closest is “.*pip install onnx") as raised:
        sw.compress(nn.Linear(32, 32), data=inputs(), bound=1 - 1e-9, quiet=True)
    closest = raised.value.closest
    table = closest.table
    assert closest.metric == table.metric[table.bytes < 0.99 * table.bytes["dense"]].max()
    with pytest.raises(sw.BoundNotMet, match="The dense model itself has 1"):
        sw.compress(network(), data=inputs(), bound=2, **IN_TORCH)


@pytest.mark.parametrize("stop", ["Ctrl+C", "time"])
def test_a_search_that_is_stopped_keeps_the_best_so_far(monkeypatch, stop):
    calls = []

    def evaluate(module):
        calls.append(module)
        if len(calls) == 4 and stop == "Ctrl+C":
            raise KeyboardInterrupt
        return 1

    monkeypatch.setattr(trials.Trials, "elapsed", property(lambda _: 1000 * (len(calls) >= 3 and stop == "time")))
    best = sw.compress(network(), data=inputs(), evaluate=evaluate, bound=1, **IN_TORCH)
    assert list(best.table.index) == ["dense", "int4, compact", "structured 50%, repaired"]
    assert best.plan.recipe == sw.Recipe(0, precision="int4")
    assert re.search("was stopped" if stop == "Ctrl+C" else "did not fit into the 3 minutes", repr(best))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bound": 88.5}, "give 0.885"),
        ({"bound": float("nan")}, "bound"),
        ({"within": 0.01}, "not both"),
        ({"bound": None, "within": 1}, "write 0.01"),
        ({"bound": None, "within": -0.1}, "within must be a fraction"),
        ({"device": "abacus"}, "abacus"),
        ({"goal": "fast"}, "speed"),
        ({"minutes": 0}, "minutes must be above 0"),
        ({"formats": []}, "format"),
        ({"data": None}, "needs data="),
    ],
)
def test_bad_wishes_are_refused(options, cause):
    module = network()
    with pytest.raises(sw.Error, match=cause):
        sw.compress(module, **{"data": labelled(module, 50), "bound": 0.5} | options)


def test_the_best_trade_offs_are_those_that_nothing_beats():
    draw = random.Random(0)
    for higher in (True, False):
        pairs = list({(draw.randint(1, 9), draw.randint(1, 9)) for _ in range(25)})
        results = [Result(sw.Recipe(0.5), "compact", size, value) for size, value in pairs]
        table, sign = result_table(results, Metric("Score", higher), 5), 1 if higher else -1
        beaten = [
            any(a <= size and sign * b >= sign * value for a, b in {*pairs} - {(size, value)}) for size, value in pairs
        ]
        assert list(~table.best_for_size) == beaten
        assert table.index.is_unique
        line = sw.plots.trade_offs(table).axes[0].containers[0][0]
        assert [*zip(*line.get_data(), strict=True)] == sorted(
            pair for pair, out in zip(pairs, beaten, strict=True) if not out
        )


def test_the_command_writes_an_export_that_transformers_loads_and_a_report(tmp_path, capsys, without_onnx):
    pytest.importorskip("compressed_tensors")
    model, data, out = tmp_path / "<b>model", tmp_path / "<script>.txt", tmp_path / "out"
    module, _ = tiny.saved("causal", model)
    data.write_text(" ".join(tiny.sentences(400)))
    bound = 1.02 * sw.plan(model, sw.Recipe(0), data=data).measure()
    command = ["compress", str(model), "--data", str(data), "--bound", str(bound), "--out", str(out)]
    assert main(command) == 0
    assert "✓ dense: perplexity" in capsys.readouterr().out
    assert weights_in(out) < weights_in(model)
    tokens = torch.arange(20)[None]
    torch.testing.assert_close(
        type(module).from_pretrained(out)(tokens).logits, sw.load(out).to_module()(tokens).logits
    )
    assert sw.compare({"dense": model, "out": out}, data=data).metric["out"] <= bound

    page = SavedPage(out / "report.html")
    assert not page.tags & {"b", "link"}
    assert not page.sources
    assert not page.layers  # they hold weights of the dense model
    for words in ("<b>model", "sw.Recipe(", torch.__version__.partition("+")[0], "Perplexity"):
        assert words in page.text
    published = b"".join(file.read_bytes() for file in out.rglob("*") if file.is_file())
    assert not re.search(r"(w\d+ ){3}", page.everything)
    assert str(tmp_path).encode() not in published + page.everything.encode()
    assert "<b>" not in (out / "README.md").read_text().replace("\\<", "")

    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_precisions_that_the_formats_cannot_hold_are_named_and_not_measured():
    best = sw.compress(nn.Linear(32, 32), data=inputs(), bound=0.9, formats="safetensors", quiet=True)
    assert list(best.table.index) == ["dense", "bf16"]
    assert 'Add "compact"' in best.notes[0]


@pytest.mark.parametrize("fail", [lambda: torch.empty(2**58), lambda: bytearray(2**60)])
def test_a_failed_candidate_is_named_and_the_search_goes_on(monkeypatch, tmp_path, fail):
    model = Candidate.model

    def failing(candidate):
        recipe = candidate.cut.recipe
        return (
            fail()
            if recipe.precision == "int4" or recipe.pattern.startswith(("structured", "width"))
            else model(candidate)
        )

    monkeypatch.setattr(Candidate, "model", failing)
    best = sw.compress(network(), data=inputs(), bound=0.9, **IN_TORCH)
    assert re.search(
        r"“int4, compact” was left out. \w*Error.*“structured .*” was left out.*“width .*” was left", repr(best), re.S
    )
    assert "int8, compact" in best.table.index
    assert any(recipe.allocation == "lamp" for recipe in best.table.recipe)
    page = SavedPage(best.report(tmp_path / "report.html"))
    assert "“int4, compact” was left out." in page.text
    assert "Error" not in page.text
    assert SavedPage(best.report(tmp_path / "weights.html", show_weights=True)).layers


def test_a_winner_that_fails_when_it_is_confirmed_and_timed_is_not_lost(monkeypatch):
    module, model, made = network(), Candidate.model, set()

    def only_once(candidate):
        if candidate.key in made:
            raise MemoryError
        made.add(candidate.key)
        return model(candidate)

    monkeypatch.setattr(Candidate, "model", only_once)
    best = sw.compress(module, data=labelled(module, 1200), bound=0.9, formats="safetensors", quiet=True)
    assert (best.metric >= 0.9, best.confirmed) == (True, None)
    assert re.search("Confirming .* was left out. MemoryError.*Timing the winner was left out", repr(best), re.S)


def test_a_report_quotes_examples_only_when_asked_to(tmp_path):
    tiny.saved("classifier", tmp_path / "model")
    texts = tiny.sentences(40)
    (data := tmp_path / "patients.csv").write_text("text,label\n" + "".join(f"{t},{len(t) % 2}\n" for t in texts))
    best = sw.compress(tmp_path / "model", data=data, bound=0, formats="safetensors", quiet=True)
    with closing(sw.Explorer(tmp_path / "model", recipe=sw.Recipe(0.9), data=data)) as view:
        for source, asked in itertools.product([best, view], [{}, {"quote_examples": True}]):
            page = SavedPage(source.report(tmp_path / "report.html", overwrite=True, **asked)).everything
            assert any(text in page for text in texts) == ("patients" in page) == bool(asked)
            assert str(tmp_path) not in page


def test_a_loss_that_is_taken_for_a_score_is_told_of_higher_is_better():
    module, data = network(), inputs()

    def loss(candidate):
        return (candidate(data) - module(data)).abs().mean()

    with pytest.raises(sw.BoundNotMet, match="pass higher_is_better=False"):
        sw.compress(module, data=data, evaluate=loss, bound=0.01, **IN_TORCH)
    for bound in (0.01, 100):  # the most broken model has the first of these, and nothing has the second
        with pytest.raises(sw.Error, match="pass higher_is_better=False"):
            sw.find_sparsity(module, sw.Recipe(), evaluate=loss, bound=bound)


def test_a_result_names_the_layers_that_it_includes():
    module = nn.Sequential(OrderedDict(words=nn.Embedding(500, 64), head=nn.Linear(64, 4)))
    best = sw.compress(module, data=torch.arange(64), bound=0.9, formats="compact", quiet=True)
    assert "int4, with words, compact" in best.table.index


def test_heads_and_channels_go_together_and_width_serves_a_model_that_refuses_that(monkeypatch, tmp_path):
    tiny.saved("classifier", tmp_path / "model")
    options = {"data": tiny.sentences(100), "bound": 0, "formats": "safetensors", "quiet": True}
    best = sw.compress(tmp_path / "model", **options)
    assert {recipe.pattern for recipe in best.table.recipe if recipe.sparsity} == {"structured"}
    assert re.match(r"structured [\d.]+%, repaired", best.result.label)
    card = (best.save(tmp_path / "out") / "README.md").read_text("utf-8")
    assert "1 of 2 attention heads" in card

    def refuse(calibration):
        raise sw.Error("It has no heads.")

    monkeypatch.setitem(DIMENSIONS, "structured", refuse)
    best = sw.compress(network(), **options | {"data": inputs()})
    assert best.plan.recipe.pattern == "width:8"
    assert "The structured pattern was left out. It has no heads." in best.notes
