"""ONNX exports, opened by ONNX Runtime itself."""

import importlib.util
import shutil
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch import nn

import sparsewidgets as sw
from sparsewidgets.targets.onnx import converting, exporting, four_bits
from sparsewidgets.targets.onnx import runtime as onnx_runtime
from tests.search.test_compress import inputs, network
from tests.tasks import tiny
from tests.widgets.front_end import click, error_of, shown, write

onnxruntime = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")


def in_floats(plan):
    return plan.with_recipe(replace(plan.recipe, precision=None), None)


def run(folder, **inputs):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return torch.from_numpy(session.run(None, {name: each.numpy() for name, each in inputs.items()})[0])


def constants(folder):
    return [onnx.numpy_helper.to_array(each) for each in onnx.load(folder / "model.onnx").graph.initializer]


def int8_weights(folder):
    return [each for each in constants(folder) if each.dtype == np.int8 and each.ndim > 1]


def leaks(folder):
    content = (folder / "model.onnx").read_bytes()
    return [
        text
        for text in (str(Path(__file__).parent), sys.prefix, '.py"', "return ", "forward(")
        if text.encode() in content
    ]


def test_a_narrowed_classifier_takes_any_batch_and_length_and_is_measured_on_the_saved_file(tmp_path):
    _, tokenizer = tiny.saved("classifier", tmp_path / "model")
    examples = sw.Examples(tiny.sentences(200), labels=[0, 1] * 100)
    plan = sw.plan(tmp_path / "model", sw.Recipe(0.5, pattern="width", precision="int8"), data=examples)
    floats, folder = (
        in_floats(plan).save(tmp_path / "floats", format="onnx"),
        plan.save(tmp_path / "int8", format="onnx"),
    )
    module = in_floats(plan).to_module()
    for count, longest in [(1, 4), (7, 40)]:
        texts = tiny.sentences(count, 1, (2, longest))
        inputs = dict(tokenizer(texts, padding=True, return_tensors="pt"))
        expected = module(**inputs).logits
        torch.testing.assert_close(run(floats, **inputs), expected, atol=1e-4, rtol=1e-4)
        assert (run(folder, **inputs) - expected).norm() < 0.3 * expected.norm()

    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as-run.onnx")
    onnxruntime.InferenceSession(folder / "model.onnx", options)
    kernels = {node.op_type for node in onnx.load(tmp_path / "as-run.onnx").graph.node}
    assert {"LayerNormalization", "SkipLayerNormalization"} & kernels == {"LayerNormalization"}  # the fused one is slow

    assert leaks(folder) == leaks(floats) == []
    # Wider weights saturate on processors without VNNI.
    assert max(abs(each.astype(int)).max() for each in int8_weights(folder)) <= 64
    assert {"tokenizer.json", "config.json"} < {file.name for file in folder.iterdir()}
    measured, card = plan.measure(format="onnx"), (folder / "README.md").read_text()
    table = sw.compare({"dense": tmp_path / "model", "file": folder}, data=examples)
    assert (table.metric["file"], table.bytes["file"]) == (measured, (folder / "model.onnx").stat().st_size)
    assert repr(measured) in card
    assert "times as fast in ONNX Runtime" in card
    assert "others in its batch" in card
    assert "others in its batch" not in (floats / "README.md").read_text()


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
        assert error_of(view) is None
        click(view, "export", folder=str(tmp_path), overwrite=False, format="onnx")
        view.wait()
        result = view.results.loc["pruned 50%, repaired, int8, ONNX"]
        assert shown(view, "_curve")["denseSpeeds"]["ONNX Runtime"]["speed"] > 0
    assert result.bytes == (tmp_path / "model.onnx").stat().st_size
    assert result.metric == sw.compare({"dense": module, "file": tmp_path}, data=data).similarity["file"]
    assert result.speed > 0


def opened_weights(folder):
    """The int8 matrices that ONNX Runtime runs, once it has worked out the constants."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    (folder / "opened").mkdir()
    options.optimized_model_filepath = str(folder / "opened" / "model.onnx")
    onnxruntime.InferenceSession(folder / "model.onnx", options)
    return [each for each in int8_weights(folder / "opened") if each.size >= 4096]


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.layers = (
            nn.Embedding(2000, 64),
            nn.Sequential(nn.Linear(64, 200), nn.ReLU(), nn.Linear(200, 64)),
        )
        self.table.weight.data @= torch.randn(64, 64) * torch.logspace(0, -2, 64)[:, None] / 4  # related inputs
        self.kept = nn.Linear(64, 64)

    def forward(self, tokens):
        rows = self.table(tokens)
        return {"rows": rows, "results": self.kept(self.layers(rows))}


def test_int4_packs_products_and_embeddings_runs_as_int8_and_keeps_what_a_repair_chose(tmp_path):
    module, data = Bag(), [(torch.randint(2000, (32, 40)),) for _ in range(4)]
    tokens, errors = torch.randint(2000, (5, 70)), {}
    for repair in (False, True):
        plan = sw.plan(module, sw.Recipe(0, precision="int4", repair=repair, exclude="kept.weight"), data=data)
        folder = plan.save(tmp_path / str(repair), format="onnx")
        onnx.checker.check_model(folder / "model.onnx", full_check=True)
        rounded = 2000 * 64 + 2 * 64 * 200
        assert (folder / "model.onnx").stat().st_size < 0.6 * rounded + 4 * (64 * 64 + 2000) + 12_000
        rows, first = run(folder, input=tokens), min(opened_weights(folder), key=len)
        assert 0.03 < (rows - module.table(tokens)).norm() / rows.norm() < 0.11
        weight = module.layers[0].weight.detach()
        difference = torch.tensor(first.T) * weight.abs().amax(1, keepdim=True) / 64 - weight
        errors[repair] = (module.table(tokens) @ difference.T).norm()
    assert errors[True] < 0.7 * errors[False]
    assert leaks(folder) == []


def test_weights_on_the_grid_of_int4_are_packed_without_loss():
    random = np.random.default_rng(0)
    units = random.integers(-8, 8, (64, 8, 16)) * random.integers(-8, 9, (64, 8, 1))
    codes, multiples = four_bits.packed(units.reshape(64, -1).astype(np.int8))
    levels = np.stack([codes & 15, codes >> 4], -1).astype(int) - 8
    assert np.array_equal((levels * multiples).reshape(units.shape), units)


def test_a_masked_cnn_in_int4_keeps_its_zeros_and_its_accuracy(tmp_path):
    (images, _), (unseen, digits) = sw.demo.data(), sw.demo.data("test")
    plan = sw.plan(sw.demo.model(), sw.Recipe(0.5, precision="int4", repair=True), data=images)
    folder = plan.save(tmp_path, format="onnx")
    assert (run(folder, input=unseen).argmax(1) == digits).float().mean() > 0.96
    packed = sum(each.size for each in constants(folder) if each.dtype == np.uint8 and each.ndim > 1)
    assert packed == sum(each.numel() for each in plan.to_module().parameters() if each.numel() >= 4096) // 2
    for weights, name in zip(sorted(opened_weights(folder), key=np.size), ("conv2", "fc1"), strict=True):
        assert not weights[~plan.mask(f"{name}.weight").numpy()].any()


class Branching(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs) if inputs.sum() > 0 else inputs


def test_a_model_that_cannot_be_traced_leaves_nothing_behind(tmp_path):
    with pytest.raises(sw.Error, match=r"Branching.*cannot be exported to ONNX"):
        sw.plan(Branching(4, 4), sw.Recipe(0.5), data=torch.ones(3, 4)).save(tmp_path / "out", format="onnx")
    assert list(tmp_path.iterdir()) == []


def test_activations_that_int8_would_ruin_stay_in_float32(tmp_path):
    layer, inputs = nn.Linear(16, 4, bias=False), torch.randn(8, 16)
    with torch.no_grad():
        layer.weight[:, 0], inputs[:, 0] = 0, 1e4  # one huge input takes the whole range
    with pytest.warns(UserWarning, match="Only the weights"):
        sw.plan(nn.Sequential(layer), sw.Recipe(0, precision="int8"), data=inputs).save(tmp_path, format="onnx")
    assert (run(tmp_path, input=inputs) - layer(inputs)).norm() < 0.02 * layer(inputs).norm()
    assert [each.size for each in int8_weights(tmp_path)] == [64]


def test_the_figures_of_a_warning_are_distances_from_the_dense_model(tmp_path):
    layer, inputs = nn.Linear(16, 4, bias=False), torch.randn(8, 16)
    with torch.no_grad():
        layer.weight[:, 0], inputs[:, 0] = 0, 1e4
    plan = sw.plan(nn.Sequential(layer), sw.Recipe(0.5, precision="int8"), data=inputs)
    (warning,) = plan.write(tmp_path, format="onnx")
    off = (run(tmp_path, input=inputs) - layer(inputs)).norm() / layer(inputs).norm()
    assert off > 0.1
    assert f"leaves its outputs {off:.0%} off the dense model's" in warning


def test_weights_past_2_gb_lie_where_optimum_looks_for_them(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "in_worker", lambda work, *arguments: work(*arguments))
    monkeypatch.setattr(converting, "_MAX_BYTES_IN_ONE_FILE", 0)
    module, inputs = nn.Sequential(nn.Linear(128, 64)), torch.randn(3, 128)
    plan = sw.plan(module, sw.Recipe(0, precision="int4"), data=inputs)
    for each in (in_floats(plan), plan):
        each.save(tmp_path, format="onnx", overwrite=True)
        assert sorted(file.name for file in tmp_path.glob("*onnx*")) == ["model.onnx", "model.onnx_data"]
        assert (run(tmp_path, input=inputs) - module(inputs)).norm() < 0.15 * module(inputs).norm()


def test_weights_that_int8_would_ruin_are_refused(tmp_path):
    layer, inputs = nn.Linear(16, 4, bias=False), torch.randn(8, 16)
    with torch.no_grad():
        layer.weight[:, 0], inputs[:, 0] = 1e4, 0
    with pytest.raises(sw.Error, match=r"with its weights rounded, .* off the dense model's"):
        sw.plan(nn.Sequential(layer), sw.Recipe(0, precision="int8"), data=inputs).save(tmp_path, format="onnx")
    assert list(tmp_path.iterdir()) == []


class Mixed(nn.Module):
    """Most of its weights reach their product through a cut or a turn, or have no int8 kernel."""

    def __init__(self):
        super().__init__()
        self.conv, self.lstm, self.gru = nn.Conv1d(48, 48, 3), nn.LSTM(48, 48), nn.GRU(48, 48)
        self.attention, self.head = nn.MultiheadAttention(48, 2), nn.Linear(48, 48)
        self.stem = nn.Sequential(nn.Conv1d(48, 48, 1), nn.BatchNorm1d(48))  # the exporter joins these
        nn.utils.parametrizations.weight_norm(self.conv)
        self.table = nn.Parameter(torch.randn(48, 48) / 7)

    def forward(self, inputs):
        steps = self.gru(self.lstm(self.conv(self.stem(inputs.mT)).permute(2, 0, 1))[0])[0]
        last = self.attention(steps[-1:], steps, steps)[0][0]
        return torch.addmm(self.head(last), last, self.table, alpha=0.5)


def test_every_kind_of_layer_is_rounded_but_the_excluded_and_no_path_or_source_line_is_left(tmp_path):
    module, excluded = Mixed().eval(), ["attention.out_proj.weight", "stem.0.weight"]
    recipe = sw.Recipe(0, precision="int8", exclude=excluded)
    plan = sw.plan(module, recipe, data=torch.randn(4, 9, 48))
    folder, floats = plan.save(tmp_path / "int8", format="onnx"), in_floats(plan).save(tmp_path / "f", format="onnx")
    matrices = sum(each.numel() for each in module.parameters() if each.numel() >= 48 * 48)
    assert sum(each.size for each in int8_weights(folder) if each.squeeze().ndim > 1) == matrices - 2 * 48 * 48
    kept = [each for each in constants(folder) if each.dtype == np.float32 and each.size >= 48 * 48]
    expected = torch.cat([module.get_parameter(name).detach().flatten() for name in excluded])
    assert np.allclose(np.sort(np.concatenate(kept, axis=None)), expected.sort().values, atol=1e-5)
    longer = torch.randn(3, 31, 48)
    assert (run(folder, input=longer) - module(longer)).norm() < 0.05 * module(longer).norm()
    assert leaks(folder) == leaks(floats) == []
    small = plan.with_recipe(replace(recipe, precision="int4"), None).save(tmp_path / "int4", format="onnx")
    assert sum(each.size for each in constants(small) if each.dtype == np.uint8 and each.ndim > 1) > 0.35 * matrices
    assert (run(small, input=longer) - module(longer)).norm() < 0.2 * module(longer).norm()


class Choosing(nn.Linear):
    def forward(self, inputs):
        outputs = super().forward(inputs)
        chosen = torch.cond(outputs.sum() > 0, lambda each: each.sin(), lambda each: each.cos(), [outputs])
        return {"chosen": chosen, "tower": {"plain": outputs, "doubled": 2 * outputs}}


def test_no_path_is_left_in_a_subgraph_and_nested_outputs_are_kept(tmp_path):
    sw.plan(Choosing(4, 4), sw.Recipe(0.5), data=torch.ones(3, 4)).save(tmp_path, format="onnx")
    assert "If" in [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    assert leaks(tmp_path) == []
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()
    assert [each.name for each in outputs] == ["chosen", "tower_0", "tower_1"]


class BySize(nn.Linear):
    def __init__(self, is_other):
        super().__init__(4, 4)
        self.is_other = is_other

    def forward(self, inputs):
        return super().forward(inputs) * (2 if self.is_other(*inputs.shape[:2]) else 1)


@pytest.mark.parametrize(
    ("is_other", "lengths"),
    [
        (lambda rows, length: length > 20, [8, 30]),
        (lambda rows, length: length > 700, [8]),
        (lambda rows, length: length < 5, [8]),
        (lambda rows, length: length % 4 == 2, [8, 6]),
        (lambda rows, length: rows > 50, [8]),
    ],
    ids=["in the data", "far longer", "shorter", "by a remainder", "more rows"],
)
def test_a_model_that_works_otherwise_at_another_size_is_refused(tmp_path, is_other, lengths):
    data = [(torch.randn(3, length, 4),) for length in lengths]
    with pytest.raises(sw.Error, match="other outputs than torch"):
        sw.plan(BySize(is_other), sw.Recipe(0.5), data=data).save(tmp_path, format="onnx")


class Stepping(nn.Linear):
    def forward(self, inputs):
        return sum(nn.Linear.forward(self, inputs[:, step]) for step in range(inputs.shape[1]))


def test_a_file_that_holds_for_one_length_takes_no_other(tmp_path):
    module, inputs = Stepping(4, 4), torch.randn(3, 5, 4)
    sw.plan(module, sw.Recipe(0), data=inputs).save(tmp_path, format="onnx")
    torch.testing.assert_close(run(tmp_path, input=inputs), module(inputs))
    with pytest.raises(Exception, match="invalid dimensions"):
        run(tmp_path, input=torch.randn(3, 6, 4))


def test_bigbird_whose_attention_is_sparse_only_for_long_texts_is_refused(tmp_path):
    config = transformers.BigBirdConfig(**tiny.TEXT_SIZES, block_size=4, num_random_blocks=1, sep_token_id=3)
    plan = sw.plan(transformers.BigBirdModel(config), sw.Recipe(0))
    with pytest.raises(sw.Error, match="cannot be exported to ONNX"):
        plan.save(tmp_path, format="onnx")


@pytest.mark.parametrize(("family", "has_types"), [("Bert", False), ("DebertaV2", True), ("DistilBert", True)])
def test_the_file_takes_what_the_tokenizer_beside_it_gives(tmp_path, family, has_types):
    config = getattr(transformers, f"{family}Config")(**tiny.TEXT_SIZES)
    module, source = getattr(transformers, f"{family}ForSequenceClassification")(config).eval(), tmp_path / "model"
    module.save_pretrained(source)
    names = ["input_ids", "token_type_ids", "attention_mask"] if has_types else ["input_ids", "attention_mask"]
    tiny.tokenizer(wrapped=True, model_input_names=names).save_pretrained(source)
    folder = sw.plan(source, sw.Recipe(0)).save(tmp_path / "out", format="onnx")
    given = transformers.AutoTokenizer.from_pretrained(folder)(tiny.sentences(3), padding=True, return_tensors="pt")
    assert sorted(given) == sorted(names)
    expected = module(input_ids=given["input_ids"], attention_mask=given["attention_mask"]).logits
    torch.testing.assert_close(run(folder, **given), expected, atol=1e-4, rtol=1e-4)


def test_compare_takes_the_export_in_a_folder_that_has_other_weights_or_says_that_it_cannot_tell(tmp_path):
    module, data = nn.Sequential(nn.Linear(8, 8)), torch.randn(5, 8)
    folder = sw.plan(module, sw.Recipe(0.8), data=data).save(tmp_path / "ours", format="onnx")
    save_file(module.state_dict(), folder / "model.safetensors")
    table = sw.compare({"dense": module, "folder": folder, "file": folder / "model.onnx"}, data=data)
    assert table.similarity["folder"] == table.similarity["file"] < 0.9
    for options in ({}, {"layers": True}):
        with pytest.raises(sw.Error, match="'first' is an export as ONNX"):
            sw.compare({"first": folder, "dense": module}, **options)

    (foreign := tmp_path / "foreign").mkdir()
    shutil.copy(folder / "model.onnx", foreign)
    assert sw.compare({"dense": module, "other": foreign}).bytes["other"] == table.bytes["file"]
    shutil.copy(folder / "model.safetensors", foreign)
    with pytest.raises(sw.Error, match=r"both 'model\.onnx' and 'model\.safetensors'"):
        sw.compare({"dense": module, "other": foreign})


@pytest.mark.parametrize("kind", ["causal", "seq2seq"])
def test_text_generators_are_declined(tmp_path, kind):
    tiny.saved(kind, tmp_path / "model")
    with pytest.raises(sw.Error, match="writes text"):
        sw.plan(tmp_path / "model", sw.Recipe()).save(tmp_path / "out", format="onnx")


def test_what_else_stands_against_it_is_named(tmp_path, monkeypatch):
    def save(recipe, data, **options):
        sw.plan(nn.Linear(8, 2), recipe, data=data).save(tmp_path, **{"format": "onnx"} | options)

    inputs = torch.ones(2, 8)
    with pytest.raises(sw.Error, match="int8 or int4, not in fp8"):
        save(sw.Recipe(precision="fp8"), inputs)
    with pytest.raises(sw.Error, match="needs examples"):
        save(sw.Recipe(), None)
    with pytest.raises(sw.Error, match="'scale' is a single number"):
        save(sw.Recipe(), {"input": inputs, "scale": torch.tensor(2.0)})
    with pytest.raises(sw.Error, match="no compact form"):
        save(sw.Recipe(), inputs, compact=True)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(sw.Error, match=r"needs torch 2\.11"):
        save(sw.Recipe(), inputs)
    monkeypatch.setattr(
        onnx_runtime, "find_spec", lambda name: (name != "onnxscript" and importlib.util.find_spec(name)) or None
    )
    with pytest.raises(sw.Error, match="pip install onnxscript"):
        save(sw.Recipe(), inputs)
