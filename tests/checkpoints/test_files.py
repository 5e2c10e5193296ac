import argparse
import collections
import datetime
import enum
import functools
import gzip
import io
import json
import operator
import os
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file, save_model
from torch import nn

import sparsewidgets as sw
from sparsewidgets.model import limits


@pytest.fixture
def net():
    return nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Linear(3, 2))


def assert_holds(model, module):
    expected = dict(module.named_parameters())
    assert list(model.layers) == list(expected)
    for name, value in expected.items():
        assert torch.equal(model.layers[name].read(), value)
    assert set(model.buffers) == set(model.extras) == set(dict(module.named_buffers()))


def save_npz(state, path, save=np.savez):
    with path.open("wb") as file:
        save(file, **{key: value.numpy() for key, value in state.items()})


SAVERS = {
    "safetensors": save_file,
    "zip": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "npz": save_npz,
    "compressed npz": lambda state, path: save_npz(state, path, np.savez_compressed),
}


@pytest.mark.parametrize("format", SAVERS)
@pytest.mark.parametrize("name", ["m.pt", "M.BIN", "m.safetensors", "modèle final"])
def test_formats_are_told_by_content(net, tmp_path, format, name):
    SAVERS[format](net.state_dict(), tmp_path / "draft")
    assert_holds(sw.load((tmp_path / "draft").rename(tmp_path / name)), net)


def test_typed_paths(net, tmp_path, monkeypatch):
    torch.save(net.state_dict(), tmp_path / "my modèle.pt")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    models = [sw.load(typed) for typed in (' "~/my modèle.pt" ', "'my modèle.pt'\n", ".")]
    monkeypatch.chdir(tmp_path.parent)
    for model in models:
        assert_holds(model.reopen(), net)
    with pytest.raises(sw.Error, match=r"Did you mean .*my modèle\.pt"):
        sw.load("~/my modele.pt")
    with pytest.raises(sw.Error, match="web address"):
        sw.load("https://example.com/model.pt")


FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("dtype", [*FLOATS, "float8_e4m3fnuz", "float8_e5m2fnuz"])
@pytest.mark.parametrize("format", ["safetensors", "zip"])
def test_every_float_dtype(tmp_path, dtype, format):
    weight = torch.tensor([[0, 0.5], [-2, 4]]).to(getattr(torch, dtype))
    SAVERS[format]({"weight": weight}, tmp_path / "m")
    row = sw.summary(tmp_path / "m").layers.loc["weight"]
    assert (row["dtype"], row["zeros"], row["min"], row["max"], row["mean"]) == (dtype, 1, -2, 4, 0.625)


@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_a_file_saved_from_a_gpu(net, tmp_path, monkeypatch, format):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        SAVERS[format](net.state_dict(), tmp_path / "m.pt")
    assert b"cuda:3" in (tmp_path / "m.pt").read_bytes()
    assert_holds(sw.load(tmp_path / "m.pt"), net)


@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict", "module", "anything"])
@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_training_checkpoints(net, tmp_path, key, format):
    optimizer = torch.optim.Adam(net.parameters())
    net(torch.randn(5, 4)).sum().backward()
    optimizer.step()
    others = {
        "optimizer_states": [optimizer.state_dict()],
        "adam": optimizer.state_dict(),
        "model_ema": {name: value * 0 for name, value in net.state_dict().items()},
        "epoch": 3,
        "loss": torch.tensor(0.25),
        "losses": [torch.tensor(0.5)],
        "rng_state": torch.get_rng_state(),
        "args": argparse.Namespace(rate=0.1, out=Path("runs")),
        "best": [np.float32(0.9), np.arange(3), datetime.datetime(2020, 1, 1), torch.__version__, range(3)],
        "history": collections.defaultdict(list, loss=[1.0]),
        "recent": collections.deque([1, 2], 5),
    }
    SAVERS[format](others | {key: net.state_dict()}, tmp_path / "m.ckpt")
    model = sw.load(tmp_path / "m.ckpt")
    assert_holds(model, net)
    assert model.notes == (f"The weights are those under [{key!r}].",)
    assert not any(isinstance(each, tuple) for each in torch.serialization.get_safe_globals())


def test_other_nestings(net):
    state = net.state_dict()
    assert_holds(sw.load({"checkpoint": {"model": state}}), net)
    flat = sw.load({**state, "epoch": 3})
    assert_holds(flat, net)
    assert "'epoch'" in flat.notes[0]
    both = sw.load({"generator": state, "critic": nn.Linear(2, 1).state_dict(), "loss": torch.tensor(1.0)})
    assert list(both.layers)[-3:] == ["generator.2.bias", "critic.weight", "critic.bias"]
    looped = {"model": state}
    looped["self"] = looped
    assert_holds(sw.load(looped), net)


@pytest.mark.parametrize(
    "results",
    [
        {"train_losses": torch.rand(500)},
        {"train_losses": torch.rand(500), "confusion_matrix": torch.eye(10)},
        {"history": {"train": torch.rand(9), "test": torch.rand(9)}, "class_counts": torch.ones(3)},
        {"val_losses": [torch.rand(4), torch.rand(4)]},
    ],
)
def test_curves_and_scores_are_not_weights(net, results):
    assert_holds(sw.load({"net_state_dict": net.state_dict(), **results}), net)
    both = sw.load({"g_state_dict": {"weight": torch.eye(2)}, "d_state_dict": {"weight": torch.eye(3)}, **results})
    assert both.total_parameters == 13


def test_weights_that_are_named_like_results_stay():
    assert sw.load({"encoder": {"weight": torch.eye(2)}, "table": torch.eye(3)}).total_parameters == 13
    assert sw.load({"fc.weight": torch.eye(2), "loss_weight": torch.ones(3)}).total_parameters == 7


class Stage(enum.Enum):
    FIT = "fit"


class ConfigDict(dict):
    pass


class Steps(list):
    pass


class History:
    """As mmengine's, it keeps functions, and has a state that is no dict."""

    built = 0

    def __getstate__(self):
        return [np.arange(3), History.__getstate__, functools.partial(max, 1), torch.ones(7)]

    def __setstate__(self, state):
        History.built += 1


def bystanders():
    history = History()
    return {
        "hyper_parameters": ConfigDict(rate=0.1, inner=ConfigDict(one=Steps([1])), loss=nn.CrossEntropyLoss()),
        "message_hub": {"loss": history, "again": history, Stage.FIT: Steps([Stage.FIT, 2]), "kind": History},
    }


@pytest.mark.parametrize("format", ["zip", "legacy"])
@pytest.mark.parametrize("key", ["state_dict", "model", "net_state_dict"])
def test_objects_beside_a_state_dict_are_left_unbuilt(net, tmp_path, format, key):
    SAVERS[format]({"before": bystanders(), key: net.state_dict(), **bystanders()}, tmp_path / "m.ckpt")
    model = sw.load(tmp_path / "m.ckpt")
    assert_holds(model, net)
    assert "were not built" in model.notes[-1]
    assert History.built == 0


@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_weights_that_may_be_in_an_object_are_not_passed_over(net, tmp_path, format):
    state = net.state_dict()
    for content, named in [
        ({"model": net, "ema_state_dict": state, "teacher": state}, "Sequential"),
        ({"state_dict": {**state, "extra.weight": Doubling()}}, "mul"),
        (net, "Sequential"),
    ]:
        SAVERS[format](content, tmp_path / "m.pt")
        with pytest.raises(sw.Error, match=rf"{named}.*trust=True"):
            sw.load(tmp_path / "m.pt")


def save_tar(path, members):
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), 0.5
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.filterwarnings("ignore:TypedStorage")
def test_torchs_oldest_format(tmp_path):
    def pickled(*values):
        return b"".join(pickle.dumps(value, 2) for value in values)

    members = {
        "sys_info": pickled({"protocol_version": 1000, "little_endian": True}),
        "pickle": b"\x80\x02}X\x06\0\0\0weightX\x01\0\0\x002Qs.",  # {"weight": the tensor with the key 2}
        "tensors": pickled(1, (2, 1, None)) + struct.pack("<6q", 2, 2, 3, 3, 1, 0),
        "storages": pickled(1, (1, "cpu", torch.FloatStorage)) + struct.pack("<q6f", 6, *range(6)) + pickled([]),
    }
    save_tar(tmp_path / "m.pth", members)
    with pytest.raises(sw.Error, match=r"torch's oldest format.*trust=True"):
        sw.load(tmp_path / "m.pth")
    assert sw.load(tmp_path / "m.pth", trust=True).layers["weight"].read().tolist() == [[0, 1, 2], [3, 4, 5]]
    save_tar(tmp_path / "other.tar", {"model.pt": b"x"})
    with pytest.raises(sw.Error, match=r"tar archive\. Unpack"):
        sw.load(tmp_path / "other.tar", trust=True)


class Marking:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("format", ["zip", "legacy"])
def test_no_code_runs_without_trust(net, tmp_path, format):
    SAVERS[format]({"model": net.state_dict(), "extra": Marking(tmp_path / "ran")}, tmp_path / "m.pt")
    with pytest.raises(sw.Error, match=r"io\.open.*trust=True"):
        sw.load(tmp_path / "m.pt")
    with pytest.raises(sw.Error, match="True or False"):
        sw.load(tmp_path / "m.pt", trust="no")
    assert not (tmp_path / "ran").exists()


def test_torchs_switch_against_running_code_overrules_trust(net, tmp_path, monkeypatch):
    torch.save({"model": net.state_dict(), "extra": Marking(tmp_path / "ran")}, tmp_path / "m.pt")
    monkeypatch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
    with pytest.raises(sw.Error):
        sw.load(tmp_path / "m.pt", trust=True)
    assert not (tmp_path / "ran").exists()


class Doubling:
    """Unpickles as a tensor that is computed from a stored one."""

    def __reduce__(self):
        return operator.mul, (torch.eye(2), 2)


def test_trusted_code_gets_real_values(tmp_path):
    torch.save({"weight": Doubling()}, tmp_path / "m.pt")
    assert torch.equal(sw.load(tmp_path / "m.pt", trust=True).layers["weight"].read(), 2 * torch.eye(2))


def test_a_whole_module_needs_trust(net, tmp_path):
    torch.save({"model": net, "epoch": 1}, tmp_path / "m.pt")
    with pytest.raises(sw.Error, match=r"container\.Sequential.*trust=True"):
        sw.load(tmp_path / "m.pt")
    model = sw.load(tmp_path / "m.pt", trust=True)
    assert_holds(model.reopen(), net)
    assert model.layers["1.weight"].type == "BatchNorm1d"


def test_a_newer_pickle_protocol_needs_trust(net, tmp_path):
    torch.save(net.state_dict(), tmp_path / "m.pt", pickle_protocol=4)
    with pytest.raises(sw.Error, match=r"protocol 4.*trust=True"):
        sw.load(tmp_path / "m.pt")
    assert_holds(sw.load(tmp_path / "m.pt", trust=True), net)


def test_npz_objects_are_never_unpickled(tmp_path):
    weight = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    np.savez(tmp_path / "m.npz", weight=weight, extra=np.array([Marking(tmp_path / "ran")]))
    model = sw.load(tmp_path / "m.npz")
    assert model.layers["weight"].read().tolist() == weight.tolist()
    assert "'extra' was left out" in model.notes[0]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS pointer"),
        (b"GGUF\3\0\0\0", "GGUF"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "ONNX"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"epoch,loss\n1,0.5\n", "text file"),
        (b'{"model_type": "bert"}', "JSON file"),
        (b"\x89PNG\r\n\x1a\n", "image"),
        (b"\0" * 600, "zero bytes"),
        (gzip.compress(b"x", mtime=0), "compressed archive"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (b"\x01\x02\x03", "not a safetensors, torch or npz file"),
    ],
)
def test_other_files_are_named(tmp_path, content, named):
    (tmp_path / "model.safetensors").write_bytes(content)
    for source in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(sw.Error, match=named):
            sw.load(source)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_archives_and_contents_are_named(net, tmp_path):
    torch.jit.script(net).save(tmp_path / "TorchScript")
    with zipfile.ZipFile(tmp_path / "zip archive", "w") as archive:
        archive.writestr("notes.txt", "")
    torch.save(torch.ones(3), tmp_path / "single tensor")
    torch.save({"epoch": 1}, tmp_path / "only 'epoch'")
    torch.save(torch.optim.SGD(net.parameters()).state_dict(), tmp_path / "optimizer's state")
    save_file({}, tmp_path / "no tensors")
    for path in list(tmp_path.iterdir()):
        with pytest.raises(sw.Error, match=path.name):
            sw.load(path.rename(tmp_path / "m"))


@pytest.mark.parametrize("format", SAVERS)
def test_cut_off_files(net, tmp_path, format):
    SAVERS[format](net.state_dict(), tmp_path / "whole")
    whole = (tmp_path / "whole").read_bytes()
    for length in [20, *range(60, len(whole), 97), len(whole) - 1]:
        (tmp_path / "m").write_bytes(whole[:length])
        with pytest.raises(sw.Error, match="cut-off"):
            sw.load(tmp_path / "m")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["safetensors", "zip", "npz", "compressed npz"])
def test_a_changed_byte_gives_values_or_a_clear_error(tmp_path, format):
    SAVERS[format]({"weight": torch.eye(3)[:2], "bias": torch.ones(2)}, tmp_path / "whole")
    whole, refused = (tmp_path / "whole").read_bytes(), 0
    for place in range(0, len(whole), 3):
        (tmp_path / "m").write_bytes(whole[:place] + bytes([whole[place] ^ 0x85]) + whole[place + 1 :])
        os.utime(tmp_path / "m", (place, place))  # a file that was written just now takes a clock tick to open
        try:
            sw.load(tmp_path / "m").state_dict()
        except sw.Error:
            refused += 1
    assert refused > 10


@given(start=st.sampled_from([b"", b"PK\3\4", b"\x80\2", struct.pack("<Q", 9) + b"{"]), rest=st.binary(max_size=40))
def test_random_bytes_get_a_clear_error(tmp_path_factory, start, rest):
    path = tmp_path_factory.mktemp("random") / "m"
    path.write_bytes(start + rest)
    with pytest.raises(sw.Error):
        sw.load(path)


@pytest.fixture(params=["model{}.safetensors", "pytorch_model{}.bin"])
def shards(request, net, tmp_path):
    state, where = net.state_dict(), {}
    for number in range(3):
        name = request.param.format(f"-0000{number + 1}-of-00003")
        part = {key: value for key, value in state.items() if key.startswith(str(number))}
        (save_file if "safe" in name else torch.save)(part, tmp_path / name)
        where |= dict.fromkeys(part, name)
    index = tmp_path / (request.param.format("") + ".index.json")
    index.write_text(json.dumps({"weight_map": where}))
    return index, where


def test_shards(net, tmp_path, shards):
    index, where = shards
    for source in (tmp_path, index):
        assert_holds(sw.load(source), net)
        assert sw.load(source).path == tmp_path
    assert "one shard of several" in sw.load(tmp_path / where["0.weight"]).notes[0]
    index.unlink()
    assert_holds(sw.load(tmp_path), net)


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_named(tmp_path, shards, indexed):
    index, where = shards
    (tmp_path / where["0.weight"]).unlink()
    if not indexed:
        index.unlink()
    with pytest.raises(sw.Error, match=where["0.weight"]):
        sw.load(tmp_path)


def test_a_wrong_index(tmp_path, shards):
    index, where = shards
    for shard, message in ((where["0.weight"], r"'extra'.*lacks it"), ("../other.bin", "outside its folder")):
        index.write_text(json.dumps({"weight_map": where | {"extra": shard}}))
        with pytest.raises(sw.Error, match=message):
            sw.load(tmp_path)


def test_folders_with_other_names(net, tmp_path):
    with pytest.raises(sw.Error, match="holds no checkpoint"):
        sw.load(tmp_path)
    for name in ("best.pt", "optimizer.pt"):
        torch.save(net.state_dict(), tmp_path / name)
    assert_holds(sw.load(tmp_path), net)
    torch.save(net.state_dict(), tmp_path / "last.pt")
    with pytest.raises(sw.Error, match=r"several checkpoints: 'best\.pt', 'last\.pt'"):
        sw.load(tmp_path)


@pytest.mark.parametrize("format", ["zip", "npz"])
def test_a_file_overwritten_while_open_is_noticed(net, tmp_path, format):
    SAVERS[format](net.state_dict(), tmp_path / "m")
    model = sw.load(tmp_path / "m")
    (tmp_path / "m").write_bytes(b"")
    with pytest.raises(sw.Error, match="changed since it was opened"):
        model.layers["0.weight"].read()


@pytest.mark.parametrize("save", [lambda module, path: torch.save(module.state_dict(), path), save_model])
def test_ties_survive_saving(tmp_path, save):
    module = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    module[1].weight = module[0].weight
    save(module, str(tmp_path / "m"))
    for source in (module, module.state_dict(), tmp_path / "m"):
        [layer] = sw.load(source).layers.values()
        assert (layer.size, layer.name, layer.aliases, layer.kind) == (40, "0.weight", ("1.weight",), "embedding")


def export(path, tensors, **ours):
    save_file(tensors, path, {"sparsewidgets": json.dumps({"version": 1} | ours), "head": "z"})


FACTS = {"kind": "convolution", "type": "ConvTranspose1d", "transposed": True, "groups": 2, "aliases": ["head"]}


@pytest.mark.parametrize("dtype", FLOATS)
def test_exports_describe_and_pack_their_layers(tmp_path, dtype):
    dense = torch.randn(2, 3, 5)
    kept = dense > 0
    mask = torch.from_numpy(np.packbits(kept.numpy(), bitorder="little"))
    tensors = {
        "z:values": dense[kept].to(getattr(torch, dtype)),
        "z:mask": mask,
        "a": torch.ones(2),
        "b": torch.ones(2),
    }
    layers = {"z": FACTS, "a": {"kind": "bias", "type": "Linear"}}
    export(tmp_path / "model.bitmask.safetensors", tensors, layers=layers, bitmask={"z": {"shape": [2, 3, 5]}})
    save_file({"z": mask}, tmp_path / "masks.safetensors")
    model = sw.load(tmp_path)
    layer = model.layer("head")
    assert (list(model.layers), list(model.buffers), list(model.extras)) == (["z", "a"], ["b"], ["b"])
    assert (layer.type, layer.layout.outputs, layer.dtype) == ("ConvTranspose1d", 6, getattr(torch, dtype))
    assert torch.equal(layer.read().double(), dense.clamp(min=0).to(layer.dtype).double())


@pytest.mark.parametrize(
    ("ours", "message"),
    [
        ({"version": 4, "layers": 5}, "Upgrade sparsewidgets"),
        ({"version": "x"}, "damaged"),
        ({"layers": {"missing": FACTS}}, "damaged"),
        ({"layers": {"z:mask": FACTS}}, "damaged"),
        ({"bitmask": {"z": {"shape": [10**9, 10**9]}}}, "damaged"),
        ({"bitmask": {"z": {"shape": [8]}}}, "3 values for 1 kept"),
    ],
)
def test_wrong_export_metadata(tmp_path, ours, message):
    export(tmp_path / "m", {"z:values": torch.ones(3), "z:mask": torch.ones(1, dtype=torch.uint8)}, **ours)
    with pytest.raises(sw.Error, match=message):
        sw.summary(tmp_path / "m")


def test_limits(net, tmp_path, monkeypatch):
    state, module = net.state_dict(), net
    for _ in range(limits.MAX_DEPTH + 1):
        state, module = {"inner": state}, nn.Sequential(module)
    for source in (state, module, module.state_dict()):
        with pytest.raises(sw.Error, match="more than 64 levels"):
            sw.load(source)
    monkeypatch.setattr(limits, "MAX_TENSORS", 5)
    for name, save in SAVERS.items():
        save(net.state_dict(), tmp_path / name)
    for source in (net, net.state_dict(), *tmp_path.iterdir()):
        with pytest.raises(sw.Error, match="more than 5 tensors"):
            sw.load(source)
