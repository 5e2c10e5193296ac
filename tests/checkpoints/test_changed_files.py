"""A file that changes under an open model gives its old values or an error: no other values, and no signal."""

import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest
import torch
from safetensors.torch import save_file

import sparsewidgets as sw
from sparsewidgets.checkpoints import checkpoint_file
from sparsewidgets.errors import StaleError

SAVERS = {
    "m.safetensors": save_file,
    "m.pt": torch.save,
    "m.npz": lambda state, path: np.savez(path, **state),
    "compressed.npz": lambda state, path: np.savez_compressed(path, **state),
}
OLD = {"weight": torch.zeros(64, 64), "running_mean": torch.zeros(64)}
NEW = {key: value + 1 for key, value in OLD.items()}
keeps_files_open = pytest.mark.skipif(not hasattr(os, "preadv"), reason="files are not kept open on this system")


@pytest.fixture(params=SAVERS)
def path(request, tmp_path):
    SAVERS[request.param](OLD, tmp_path / request.param)
    return tmp_path / request.param


@pytest.fixture(params=["kept open", "opened for each read"])
def either_way(request, monkeypatch):
    if request.param != "kept open":
        monkeypatch.delattr(os, "preadv", raising=False)  # as on Windows


def newer(path):
    other = path.with_name(f"new-{path.name}")
    SAVERS[path.name](NEW, other)
    return other


def rewrite(path):
    with path.open("r+b") as file:
        file.write(newer(path).read_bytes())


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("change", [rewrite, lambda path: os.truncate(path, path.stat().st_size - 1)])
def test_a_rewritten_or_truncated_file_is_noticed(path, change):
    model = sw.load(path)
    layer = model.layers["weight"]
    assert torch.equal(layer.read(), OLD["weight"])
    change(path)
    for read in (layer.read, lambda: layer.read(slice(0, 0)), lambda: model.buffers["running_mean"]):
        with pytest.raises(StaleError, match="changed since it was opened"):
            read()


@keeps_files_open
@pytest.mark.parametrize("change", [rewrite, lambda path: os.truncate(path, 0)])
def test_a_change_during_a_read_is_noticed(path, change, monkeypatch):
    layer, preadv = sw.load(path).layers["weight"], os.preadv
    layer.read()

    def interrupted(*arguments):
        change(path)
        return preadv(*arguments)

    monkeypatch.setattr(os, "preadv", interrupted)
    with pytest.raises(StaleError):
        layer.read()


@keeps_files_open
@pytest.mark.parametrize("change", [lambda path: newer(path).replace(path), os.unlink])
def test_a_replaced_or_deleted_file_is_readable_only_where_it_is_still_open(path, change):
    model = sw.load(path)
    pickled = pickle.dumps(model.layers["weight"])
    change(path)
    torch.testing.assert_close(model.state_dict(), OLD)
    assert torch.equal(pickle.loads(pickled).read(), OLD["weight"])
    del model
    gc.collect()
    with pytest.raises(StaleError, match="since it was opened"):
        pickle.loads(pickled).read()


def test_another_file_of_the_same_size_and_time_is_not_read(path, monkeypatch):
    monkeypatch.setattr(checkpoint_file, "MAX_OPEN_FILES", 0)
    layer, before, other = sw.load(path).layers["weight"], path.stat(), newer(path)
    os.truncate(other, before.st_size)
    os.utime(other, ns=(before.st_atime_ns, before.st_mtime_ns))
    other.replace(path)
    with pytest.raises(StaleError):
        layer.read()


@keeps_files_open
def test_a_plan_survives_saving_over_its_own_folder(tmp_path):
    module = torch.nn.Linear(8, 8)
    model = sw.load(sw.plan(module, sw.Recipe(0)).save(tmp_path))
    plan = sw.plan(model, sw.Recipe(0.5))
    for _ in range(2):
        plan.save(tmp_path, overwrite=True)
    assert torch.equal(model.layers["weight"].read(), module.weight)
    assert torch.equal(sw.load(tmp_path).layers["weight"].read(), module.weight * plan.mask("weight"))


@keeps_files_open
def test_a_file_is_open_once_and_closed_with_its_last_model(path):
    def times_open():
        gc.collect()
        return [file.path for file in psutil.Process().open_files()].count(str(path.resolve()))

    models = [sw.load(path) for _ in range(3)]
    assert times_open() == 1
    models.clear()
    assert times_open() == 0


def run(script, *arguments):
    """In a process of its own, where a signal or a lower limit cannot harm the other tests."""
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


MANY_SHARDS = """
import resource, sys
import sparsewidgets as sw
resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
print([int(layer.read()) for layer in sw.load(sys.argv[1]).layers.values()])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on open files")
def test_more_shards_than_descriptors(tmp_path):
    for number in range(200):
        state = {f"{number}.weight": torch.tensor([float(number)])}
        save_file(state, tmp_path / f"m-{number + 1:03}-of-200.safetensors")
    assert run(MANY_SHARDS, tmp_path) == [str(list(range(200)))]


SAVING_WHILE_RANKING = """
import pathlib, sys, threading
from concurrent.futures import ThreadPoolExecutor
import torch
from safetensors.torch import save, save_file
import sparsewidgets as sw

def rank(model, under_way, saved):
    while True:
        last = saved.is_set()
        assert sw.plan(model, sw.Recipe(0.5)).mask("0.weight").equal(expected)
        under_way.set()
        if last:
            return "the old weights"

def in_place(state, path):
    path.write_bytes(save(state))

state = {f"{number}.weight": torch.randn(1024, 1024) for number in range(4)}
expected = sw.plan(state, sw.Recipe(0.5)).mask("0.weight")
for write in (torch.save, in_place, save_file):
    path, under_way, saved = pathlib.Path(sys.argv[1], write.__name__), threading.Event(), threading.Event()
    write(state, path)
    inode = path.stat().st_ino
    with ThreadPoolExecutor(1) as pool:
        ranking = pool.submit(rank, sw.load(path), under_way, saved)
        under_way.wait(100)
        write({"0.weight": torch.ones(2, 2)}, path)
        saved.set()
        try:
            outcome = ranking.result()
        except sw.Error as error:
            outcome = type(error).__name__
    print("rewritten:" if path.stat().st_ino == inode else "replaced:", outcome)
"""


@keeps_files_open
def test_saving_over_a_checkpoint_while_a_thread_ranks_it(tmp_path):
    *in_place, by_safetensors = run(SAVING_WHILE_RANKING, tmp_path)
    assert in_place == ["rewritten: StaleError"] * 2
    # Newer versions of safetensors write a new file and rename it.
    assert by_safetensors in ("rewritten: StaleError", "replaced: the old weights")
