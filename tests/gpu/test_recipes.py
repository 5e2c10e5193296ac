"""Each recipe and target gives on a GPU what it gives on the CPU, with the whole model there or a block at a time."""

import itertools

import pytest
import torch

import sparsewidgets as sw
from sparsewidgets.model.placing import device_label
from sparsewidgets.pruning.allocations import ALLOCATIONS
from sparsewidgets.pruning.patterns import EXAMPLES
from sparsewidgets.pruning.scores import SCORES
from sparsewidgets.running.blocks.weights import empty_stand_in
from tests.sweep.families import FAMILIES

from .models import CPU, CUDA, assert_alike, convolutional, leave_room_for_blocks_only, saved

pytestmark = [pytest.mark.cuda, pytest.mark.filterwarnings("ignore::UserWarning")]

WHOLE, BLOCKS, LIVE = "cuda:0", "cuda:0, block by block", "live"
COVERING = [
    ("cnn", LIVE, "compact", {"score": "gradient", "allocation": "lamp", "pattern": "block:4x4", "precision": "fp8"}),
    ("cnn", BLOCKS, "safetensors", {"score": "gradient", "allocation": "measured", "pattern": "out-channels"}),
    ("cnn", BLOCKS, "safetensors", {"score": "wanda", "pattern": "per-output", "repair": True, "precision": "bf16"}),
    ("cnn", WHOLE, "safetensors", {"score": "random", "allocation": "erk", "pattern": "in-channels"}),
    ("cnn", LIVE, "safetensors", {"score": "obs", "allocation": "measured", "pattern": "width"}),
    ("cnn", BLOCKS, "compact", {"score": "obs", "pattern": "2:4", "precision": "int4"}),
    ("cnn", WHOLE, "safetensors", {"distill": 3}),
    ("llama", WHOLE, "safetensors", {"pattern": "depth", "precision": "int8"}),
    ("bert", BLOCKS, "safetensors", {"pattern": "structured"}),
]


def all_cases():
    """Each pair of a score and a pattern, and each family, with the other settings in turn."""
    allocations, places = itertools.cycle(ALLOCATIONS), itertools.cycle([WHOLE, BLOCKS, LIVE])
    precisions = itertools.cycle([None, "int8", None, "int4", "fp16", "fp8", "bf16"])
    for number, (score, pattern) in enumerate(itertools.product(SCORES, EXAMPLES)):
        method = {"score": score, "pattern": pattern, "allocation": next(allocations), "precision": next(precisions)}
        model = "bert" if pattern in ("heads", "structured", "depth") else "cnn"
        yield model, next(places), "compact", method | {"repair": bool(number % 2) and pattern != "depth"}
    methods = itertools.cycle([{"score": "obs", "precision": "int8"}, {"score": "wanda"}, {"pattern": "structured"}])
    for family, place in zip(sorted(FAMILIES.keys() - {"mamba"}), itertools.cycle([WHOLE, BLOCKS])):
        yield family, place, "compact", next(methods)
    yield "bert", WHOLE, "safetensors", {"pattern": "structured", "distill": 3, "precision": "int8"}
    yield "llama", LIVE, "safetensors", {"pattern": "2:4", "distill": 3}
    yield "cnn", BLOCKS, "safetensors", {"pattern": "width", "distill": 3}
    yield "cnn", LIVE, "onnx", {"pattern": "width", "precision": "int8"}
    yield "bert", BLOCKS, "onnx", {"pattern": "heads", "precision": "int4"}
    yield "writer", WHOLE, "gguf", {"sparsity": 0, "precision": "int4", "repair": True}
    yield "writer", BLOCKS, "gguf", {"pattern": "structured", "precision": "int8"}
    yield "writer", LIVE, "gguf", {"precision": "q4_0"}


def pytest_generate_tests(metafunc):
    if "method" in metafunc.fixturenames:
        cases = COVERING + (list(all_cases()) if metafunc.config.getoption("--gpu") else [])
        names = ["-".join(map(str, [*case[:3], *case[3].values()])) for case in cases]
        metafunc.parametrize(("model", "place", "format", "method"), cases, ids=names)


def test_a_gpu_gives_what_the_cpu_gives(model, place, format, method, tmp_path, monkeypatch):
    source, data = convolutional() if model == "cnn" else saved(model, tmp_path)
    if method.get("pattern") in ("per-output", "2:4", "4:8", "1:4"):
        method = method | {"allocation": "uniform"}
    if method.get("score") == "gradient" and model != "cnn":
        data = [batch | {"labels": torch.arange(6) % 2} for batch in data]
    recipe = sw.Recipe(**{"sparsity": 0.25 if model == "writer" else 0.5} | method)
    expected = sw.plan(source, recipe, data=data, device="cpu")
    if place == BLOCKS:
        leave_room_for_blocks_only(source, monkeypatch)
    if place == LIVE:
        plan = sw.plan(sw.load(source).to_module().cuda(), recipe, data=data)
    else:
        plan = sw.plan(source, recipe, data=data, device="cuda" if model == "cnn" else None)
    assert_alike(plan, expected)
    module = plan.to_module()
    made = [*module.parameters(), *module.buffers(), plan.mask(plan.masked_layers[0])]
    assert {each.device for each in made} == {CUDA if place == LIVE else CPU}
    plan.save(tmp_path / "out", format=format)  # which is opened and compared with the preview
    if format in ("onnx", "gguf"):
        assert plan.measure(format=format) == pytest.approx(expected.measure(format=format), abs=0.02)
    assert device_label(plan.workspace.model) == (WHOLE if place == LIVE else place)


def test_experts_are_traced_though_a_gpu_would_multiply_by_copies_of_them(tmp_path):
    source, data = saved("mixtral", tmp_path)
    found, expected = (sw.plan(source, sw.Recipe(score="wanda"), data=data[0], device=each) for each in (CUDA, CPU))
    assert (found.ranking.missed, found.macs) == ([], pytest.approx(expected.macs, rel=0.01))
    with empty_stand_in(found.workspace.model) as weights:
        assert weights.module.get_experts_implementation() == {"": "grouped_mm"}
