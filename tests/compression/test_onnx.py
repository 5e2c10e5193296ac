"""ONNX exports, opened by ONNX Runtime itself."""

import importlib.util
from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.running import onnx_runtime
from tests.running.examples import tiny
from tests.search.test_compress import inputs, network
from tests.widgets.front_end import click, error_of, write

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")


def run(folder, **inputs):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return torch.from_numpy(session.run(None, {name: each.numpy() for name, each in inputs.items()})[0])


def int8_weights(folder):
    weights = [onnx.numpy_helper.to_array(each) for each in onnx.load(folder / "model.onnx").graph.initializer]
    return [each for each in weights if each.dtype == np.int8 and each.ndim > 1]


def test_a_narrowed_classifier_takes_any_batch_and_length_and_is_measured_on_the_saved_file(tmp_path):
    _, tokenizer = tiny.saved("classifier", tmp_path / "model")
    examples = sw.Examples(tiny.sentences(200), labels=[0, 1] * 100)
    plan = sw.plan(tmp_path / "model", sw.Recipe(0.5, pattern="width", precision="int8"), data=examples)
    floats, folder = (
        plan.unrounded.save(tmp_path / "floats", format="onnx"),
        plan.save(tmp_path / "int8", format="onnx"),
    )
    module = plan.unrounded.to_module()
    for count, longest in [(1, 4), (7, 40)]:
        texts = tiny.sentences(count, 1, (2, longest))
        inputs = dict(tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=True))
        expected = module(**inputs).logits
        torch.testing.assert_close(run(floats, **inputs), expected, atol=1e-4, rtol=1e-4)
        assert (run(folder, **inputs) - expected).norm() < 0.3 * expected.norm()

    # Wider weights saturate on processors without VNNI.
    assert max(abs(each.astype(int)).max() for each in int8_weights(folder)) <= 64
    assert {"tokenizer.json", "config.json"} < {file.name for file in folder.iterdir()}
    measured, card = plan.measure(format="onnx"), (folder / "MODEL_CARD.md").read_text()
    table = sw.compare({"dense": tmp_path / "model", "file": folder}, data=examples)
    assert (table.metric["file"], table.bytes["file"]) == (measured, (folder / "model.onnx").stat().st_size)
    assert repr(measured) in card
    assert "times as fast in ONNX Runtime" in card


def test_a_cnn_in_int8_keeps_its_zeros_its_accuracy_and_its_excluded_layer(tmp_path):
    (images, _), (unseen, digits) = sw.demo.data(), sw.demo.data("test")
    recipe = sw.Recipe(0.5, precision="int8", exclude=["fc2.weight"])
    folder = sw.plan(sw.demo.model(), recipe, data=images[:128]).save(tmp_path, format="onnx")
    assert (run(folder, input=unseen).argmax(1) == digits).float().mean() > 0.97
    weights = int8_weights(folder)
    assert len(weights) == len(sw.plan(sw.demo.model(), recipe).layers)
    assert all((each == 0).mean() >= 0.5 for each in weights)


def test_the_explorer_repairs_measures_and_saves_the_onnx_file(tmp_path):
    module, data = network(), inputs()
    with closing(sw.Explorer(module, recipe=sw.Recipe(0.5, precision="int8", repair=True), data=data)) as view:
        write(view, _format="onnx")
        view.wait()
        assert "onnx" not in list(view.results.format)
        click(view, "repair")
        assert error_of(view) is None
        click(view, "export", folder=str(tmp_path), overwrite=False, format="onnx")
        view.wait()
        result = view.results.loc["pruned 50%, repaired, int8, ONNX"]
    assert result.bytes == (tmp_path / "model.onnx").stat().st_size
    assert result.metric == sw.compare({"dense": module, "file": tmp_path}, data=data).similarity["file"]
    assert result.speed > 0


class Branching(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs) if inputs.sum() > 0 else inputs


def test_a_model_that_cannot_be_traced_leaves_nothing_behind(tmp_path):
    with pytest.raises(sw.Error, match=r"Branching.*cannot be exported to ONNX"):
        sw.plan(Branching(4, 4), sw.Recipe(0.5), data=torch.ones(3, 4)).save(tmp_path / "out", format="onnx")
    assert list(tmp_path.iterdir()) == []


def test_int8_that_ruins_the_outputs_is_warned_of(tmp_path):
    layer, inputs = nn.Linear(16, 4, bias=False), torch.randn(8, 16)
    with torch.no_grad():
        layer.weight[:, 0], inputs[:, 0] = 0, 1e4  # one huge input takes the whole range
    with pytest.warns(UserWarning, match="off those in float32"):
        sw.plan(nn.Sequential(layer), sw.Recipe(0, precision="int8"), data=inputs).save(tmp_path, format="onnx")


@pytest.mark.parametrize("kind", ["causal", "seq2seq"])
def test_text_generators_are_declined(tmp_path, kind):
    tiny.saved(kind, tmp_path / "model")
    with pytest.raises(sw.Error, match="writes text"):
        sw.plan(tmp_path / "model", sw.Recipe()).save(tmp_path / "out", format="onnx")


def test_what_else_stands_against_it_is_named(tmp_path, monkeypatch):
    def save(recipe, data, **options):
        sw.plan(nn.Linear(8, 2), recipe, data=data).save(tmp_path, **{"format": "onnx"} | options)

    inputs = torch.ones(2, 8)
    with pytest.raises(sw.Error, match="float32 or int8, not in int4"):
        save(sw.Recipe(precision="int4"), inputs)
    with pytest.raises(sw.Error, match="needs examples"):
        save(sw.Recipe(), None)
    with pytest.raises(sw.Error, match="no compact form"):
        save(sw.Recipe(), inputs, compact=True)
    with pytest.raises(sw.Error, match="gguf"):
        save(sw.Recipe(), inputs, format="gguf")
    monkeypatch.setattr(
        onnx_runtime, "find_spec", lambda name: (name != "onnxscript" and importlib.util.find_spec(name)) or None
    )
    with pytest.raises(sw.Error, match="pip install onnxscript"):
        save(sw.Recipe(), inputs)
