"""A file-backed layer gives the rows that the format's own library gives, reads little else, and pickles small."""

import concurrent.futures
import json
import math
import multiprocessing
import pickle
import sys
import zipfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import parametrizations, prune

import sparsewidgets as sw
from sparsewidgets.checkpoints import coded_layers
from sparsewidgets.checkpoints.checkpoint_file import CheckpointFile
from sparsewidgets.model.layer import Layer

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.complex64]
shapes = st.lists(st.integers(0, 5), max_size=4).map(tuple)
bounds = st.none() | st.integers(-7, 7)
row_ranges = st.builds(slice, bounds, bounds, st.none() | st.integers(1, 3))


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tolist() == expected.tolist()


def assert_rows(layer, expected, rows):
    assert_same(layer.read(rows), expected[rows] if expected.ndim else expected)
    assert_same(layer.copy(), expected)


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read of a tensor's values."""
    sizes, read_into = [], CheckpointFile.read_into

    def counting(file, buffer, start):
        sizes.append(buffer.nbytes)
        read_into(file, buffer, start)

    monkeypatch.setattr(CheckpointFile, "read_into", counting)
    return sizes


@given(tensors=st.lists(st.tuples(shapes, st.sampled_from(DTYPES)), min_size=1, max_size=4), rows=row_ranges)
def test_rows_of_safetensors(tmp_path_factory, tensors, rows):
    path = tmp_path_factory.mktemp("rows") / "m"
    save_file({f"{n}.weight": torch.randn(shape).to(dtype) for n, (shape, dtype) in enumerate(tensors)}, path)
    model = sw.load(path)
    for name, expected in load_file(path).items():
        assert_rows(model.layers[name], expected, rows)


@st.composite
def views(draw):
    """The shape, strides and offset of any view, also with gaps, overlaps or repeats."""
    shape = draw(shapes)
    return shape, tuple(draw(st.integers(0, 30)) for _ in shape), draw(st.integers(0, 20))


@given(places=st.lists(views(), min_size=1, max_size=3), dtype=st.sampled_from(DTYPES), rows=row_ranges)
def test_rows_of_views_of_one_storage(tmp_path_factory, places, dtype, rows):
    path, storage = tmp_path_factory.mktemp("rows") / "m", torch.randn(600).to(dtype)
    state = {f"{n}.weight": storage.as_strided(*place) for n, place in enumerate(places)}
    torch.save({"first.weight": torch.ones(3), **state}, path)
    model = sw.load(path)
    assert len(pickle.dumps(model.layer("0.weight"))) < 1000
    for name, expected in torch.load(path).items():
        assert_rows(model.layer(name), expected, rows)


@given(
    shape=shapes,
    dtype=st.sampled_from(["<f2", "<f4", ">f4", ">f8", ">c8"]),
    order=st.sampled_from("CF"),
    save=st.sampled_from([np.savez, np.savez_compressed]),
    rows=row_ranges,
)
def test_rows_of_npz(tmp_path_factory, shape, dtype, order, save, rows):
    path, array = tmp_path_factory.mktemp("rows") / "m.npz", torch.randn(shape).numpy().astype(dtype, order=order)
    save(path, first=np.ones(3), weight=array)
    assert_rows(sw.load(path).layers["weight"], torch.from_numpy(array.astype(dtype[1:])), rows)


@given(shape=shapes, dtype=st.sampled_from(DTYPES), share=st.sampled_from([0, 0.4, 1]), rows=row_ranges)
def test_rows_of_a_bitmask_layer(tmp_path_factory, shape, dtype, share, rows):
    path, kept = tmp_path_factory.mktemp("rows") / "m", torch.rand(shape) < share
    dense = torch.where(kept, torch.randn(shape), 0)
    mask = torch.from_numpy(np.packbits(kept.numpy(), bitorder="little"))
    facts = {"version": 1, "bitmask": {"weight": {"shape": shape}}}
    save_file({"weight:values": dense[kept].to(dtype), "weight:mask": mask}, path, {"sparsewidgets": json.dumps(facts)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coded_layers, "_BLOCK_BYTES", 2)
        assert_rows(sw.load(path).layers["weight"], dense.to(dtype), rows)


def repacked(source, target, compression=zipfile.ZIP_STORED, change=lambda name, content: content):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", compression) as new:
        for name in reversed(old.namelist()):
            new.writestr(name, change(name, old.read(name)))
    return target


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_packed_again(tmp_path, compression):
    state = nn.Linear(5, 3).state_dict()
    torch.save(state, tmp_path / "m")
    torch.testing.assert_close(sw.load(repacked(tmp_path / "m", tmp_path / "again", compression)).state_dict(), state)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.complex64])
def test_a_file_in_the_other_byte_order(tmp_path, dtype):
    def swapped(name, content):
        if name.endswith("byteorder"):
            return b"big" if sys.byteorder == "little" else b"little"
        width = f"u{dtype.to_real().itemsize}"
        return np.frombuffer(content, width).byteswap().tobytes() if "/data/" in name else content

    weight = torch.randn(4, 3, dtype=dtype)
    torch.save({"weight": weight}, tmp_path / "m")
    path = repacked(tmp_path / "m", tmp_path / "swapped", change=swapped)
    assert_same(torch.load(path)["weight"], weight)
    assert_rows(sw.load(path).layers["weight"], weight, slice(1, 3))


def test_an_archive_without_checksums(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"weight": torch.eye(3)}, tmp_path / "m")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_same(sw.load(tmp_path / "m").layers["weight"].read(), torch.eye(3))


def test_tensors_that_need_their_values_to_be_rebuilt(tmp_path):
    values = torch.randn(3, 3, dtype=torch.complex64)
    for tensor in (torch.eye(3).to_sparse(), values.conj(), values.conj().imag):
        torch.save({"weight": tensor}, tmp_path / "m")
        assert_rows(sw.load(tmp_path / "m").layers["weight"], tensor.to_dense(), slice(1, 2))
    torch.save({"weight": torch.empty(3, 3, device="meta")}, tmp_path / "m")
    assert "meta device" in sw.load(tmp_path / "m").layers["weight"].unreadable


def test_a_frozen_parameter_stays_frozen(tmp_path):
    torch.save({"weight": nn.Parameter(torch.eye(2), False), "bias": nn.Parameter(torch.ones(2))}, tmp_path / "m")
    assert [layer.requires_grad for layer in sw.load(tmp_path / "m").layers.values()] == [False, True]


def test_a_storage_that_is_shorter_than_its_tensor(tmp_path):
    torch.save({"weight": torch.eye(3), "bias": torch.ones(3)}, tmp_path / "m")
    path = repacked(tmp_path / "m", tmp_path / "short", change=lambda name, data: data[:8] if "/0" in name else data)
    with pytest.raises(sw.Error, match="damaged torch file"):
        sw.load(path)


def test_a_flipped_bit_in_an_npz_file(tmp_path):
    np.savez(tmp_path / "m.npz", weight=np.ones((100, 100)))
    content = bytearray((tmp_path / "m.npz").read_bytes())
    content[70_000] ^= 1
    (tmp_path / "m.npz").write_bytes(content)
    with pytest.raises(sw.Error, match=r"Cannot read 'weight\.npy'.*CRC"):
        sw.load(tmp_path / "m.npz").layers["weight"].read(slice(0, 1))


def write_safetensors(path, header, size):
    """The values are a hole in the file, which takes no space on disk."""
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + size)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": [3]}, "damaged.*does not fit"),
        ({"shape": [-1, -2]}, "damaged.*not valid"),
        ({"shape": None}, "damaged.*malformed"),
        ({"data_offsets": [4, 12]}, "damaged.*overlap"),
        ({"shape": [0, 2**62, 2**62], "data_offsets": [8, 8]}, "damaged.*does not fit"),
        ({"dtype": "F6_E2M3"}, "'F6_E2M3', a dtype that this version of torch lacks"),
    ],
)
def test_a_wrong_safetensors_header(tmp_path, changes, message):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    write_safetensors(tmp_path / "m", {"a": entry, "b": entry | {"data_offsets": [8, 16]} | changes}, 16)
    with pytest.raises(sw.Error, match=message):
        sw.load(tmp_path / "m")


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="needs a torch with float4")
def test_float4_is_labelled_as_packed(tmp_path):
    save_file({"weight": torch.zeros(2, 3, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, tmp_path / "m")
    layer = sw.load(tmp_path / "m").layers["weight"]
    assert layer.shape == load_file(tmp_path / "m")["weight"].shape
    assert "packed" in layer.unreadable


@pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")
def test_a_file_larger_than_memory(tmp_path):
    rows = math.ceil(2 * (psutil.virtual_memory().total + psutil.swap_memory().total) / 4096)
    entry = {"dtype": "F32", "shape": [rows, 1024], "data_offsets": [0, rows * 4096]}
    write_safetensors(tmp_path / "m", {"weight": entry}, rows * 4096)
    last = torch.randn(1024)
    with (tmp_path / "m").open("r+b") as file:
        file.seek(-4096, 2)
        file.write(last.numpy().tobytes())
    layer = sw.load(tmp_path / "m").layers["weight"]
    slab = layer.read(layer.slabs()[-1])
    assert layer.size == rows * 1024
    assert torch.equal(slab[-1], last)
    assert not slab[:-1].any()
    (tmp_path / "m").unlink()


def saved_module(wrap):
    def save(folder):
        module = wrap(nn.Linear(64, 32)).eval()
        torch.save(module.state_dict(), folder / "m.pt")
        return sw.load(folder / "m.pt").layers["weight"], module.weight.detach()

    return save


def saved_state(write, **options):
    def save(folder):
        state = nn.Linear(64, 32).state_dict()
        write(state, folder)
        return sw.load(folder, **options).layers["weight"], state["weight"]

    return save


def in_shards(state, folder):
    for number, key in enumerate(state, 1):
        save_file({key: state[key]}, folder / f"m-{number}-of-2.safetensors")


def compact_export(folder):
    module = nn.Linear(64, 32)
    plan = sw.plan(module, sw.Recipe(0.5))
    return sw.load(plan.save(folder, compact=True)).layers["weight"], module.weight.detach() * plan.mask("weight")


def fused_experts(folder):
    sizes = {"hidden_size": 8, "intermediate_size": 12, "vocab_size": 20, "num_hidden_layers": 1}
    tf.MixtralForCausalLM(tf.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)).save_pretrained(
        folder
    )
    name = "model.layers.0.mlp.experts.gate_up_proj"
    assert name not in load_file(folder / "model.safetensors")
    return sw.load(folder).layers[name], tf.MixtralForCausalLM.from_pretrained(folder).state_dict()[name].clone()


# Each writes a checkpoint, and returns one of its layers with the values that it must have.
LAYERS = {
    "safetensors": saved_state(lambda state, folder: save_file(state, folder / "m.safetensors")),
    "torch": saved_module(lambda module: module),
    "trusted": saved_state(
        lambda state, to: torch.save({"model": state, "rate": Fraction(1, 3)}, to / "m.pt"), trust=True
    ),
    "npz": saved_state(lambda state, folder: np.savez(folder / "m.npz", **state)),
    "compressed npz": saved_state(lambda state, folder: np.savez_compressed(folder / "m.npz", **state)),
    "shards": saved_state(in_shards),
    "compact": compact_export,
    "pruned": saved_module(lambda module: prune.l1_unstructured(module, "weight", 0.5)),
    "weight norm": saved_module(parametrizations.weight_norm),
    "spectral norm": saved_module(parametrizations.spectral_norm),
    "experts": fused_experts,
}


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return {case: save(tmp_path_factory.mktemp("layer")) for case, save in LAYERS.items()}


@pytest.mark.parametrize("case", [case for case in LAYERS if case != "compressed npz"])
def test_only_the_rows_asked_for_are_read(layers, case, bytes_read):
    layer, expected = layers[case]
    torch.testing.assert_close(layer.read(), expected)
    bytes_read.clear()
    torch.testing.assert_close(layer.read(slice(2, 3)), expected[2:3])
    assert 0 < sum(bytes_read) <= 2 * expected[2:3].nbytes
    assert layer.read(slice(0, 0)).shape == expected[:0].shape


@pytest.mark.parametrize("case", LAYERS)
def test_a_layer_pickles_small_even_after_it_was_read(layers, case, tmp_path):
    layer, expected = layers[case]
    values, pickled = layer.read(), pickle.dumps(layer)
    # Sixteen tensors and the rule that joins them make one layer of experts.
    assert len(pickled) - len(str(tmp_path)) < (2500 if case == "experts" else 950)
    assert_same(pickle.loads(pickled).read(), values)
    torch.testing.assert_close(values, expected)


def test_layers_are_read_in_another_process(layers):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        found = worker.map(Layer.read, [layer for layer, _ in layers.values()])
        for values, (layer, expected) in zip(found, layers.values(), strict=True):
            assert_same(values, layer.read())
            torch.testing.assert_close(values, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_no_file_is_mapped(tmp_path):
    module = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3))
    save_file(module.state_dict(), tmp_path / "m.safetensors")
    torch.save(module.state_dict(), tmp_path / "m.pt")
    torch.save(module, tmp_path / "module.pt")
    models = [sw.load(path, trust=True) for path in tmp_path.iterdir()]
    held = [(model.layers["0.weight"].read(), model.buffers["1.running_var"]) for model in models]
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    torch.testing.assert_close(held, [(module[0].weight, module[1].running_var)] * 3)


def test_threads_do_not_disturb_each_other(layers):
    layer, expected = layers["torch"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: layer.read(slice(row, row + 1)), [*range(32)] * 20))
    assert_same(torch.cat(rows), expected.repeat(20, 1))


def test_a_transposed_matrix_is_read_once(tmp_path, bytes_read):
    weight = torch.randn(1024, 2048).T
    torch.save({"weight": weight}, tmp_path / "m")
    assert torch.equal(sw.load(tmp_path / "m").layers["weight"].copy(), weight)
    assert sum(bytes_read) == weight.nbytes


@pytest.mark.parametrize("with_config", [True, False])
def test_tensors_that_nothing_needs_are_not_read(tmp_path, bytes_read, with_config):
    module = tf.GPT2LMHeadModel(tf.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=4000, n_positions=16))
    key, mask = "transformer.h.0.attn.bias", torch.ones(1, 1, 512, 512).tril()
    save_file({name: value.clone() for name, value in module.state_dict().items()} | {key: mask}, tmp_path / "m.bin")
    if with_config:
        module.config.architectures = ["GPT2LMHeadModel"]
        module.config.save_pretrained(tmp_path)
    model = sw.load(tmp_path)
    assert (model.module is not None, key in model.extras) == (with_config, True)
    assert sum(bytes_read) < 2000
    sw.summary(model)
    plan = sw.plan(model, sw.Recipe(0.5))
    assert (plan.bytes["dense"] < mask.nbytes) == with_config  # only the architecture shows that the mask is unused
    assert max(bytes_read) < mask.nbytes
    assert torch.equal(model.extras[key], mask)
    assert torch.equal(load_file(plan.save(tmp_path / "out") / "model.safetensors")[key], mask)
