"""Work on a real Dask cluster of two worker processes, on loopback, and on other executors."""

import multiprocessing
import os
import sys
import threading
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from safetensors.torch import save_file

import sparsewidgets as sw
from sparsewidgets import cli, progress, workers
from sparsewidgets.checkpoints.checkpoint_file import CheckpointFile
from sparsewidgets.model import limits
from sparsewidgets.numerics import arrays

from .widgets.front_end import error_of, shown

distributed = pytest.importorskip("distributed")
GLOBAL = sw.Recipe(0.5, allocation="global")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


def checkpoint(folder, dtype=torch.float32):
    weights = {f"{number}.weight": torch.randn(64, 100 + 4 * number) * (1 + number / 9) for number in range(40)}
    save_file({name: weight.to(dtype) for name, weight in weights.items()}, folder / "model.safetensors")
    return folder / "model.safetensors"


def files_in(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


@pytest.fixture
def no_reading_here(monkeypatch):
    """Call it once the model is loaded. From then on, only another process can read the weights."""

    def read_into(file, buffer, start):
        assert not buffer.nbytes, "The client read weights."

    return lambda: monkeypatch.setattr(CheckpointFile, "read_into", read_into)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize(
    "method",
    [
        {"allocation": "global"},
        {"allocation": "lamp"},
        {"allocation": "global", "pattern": "2:4"},
        {"allocation": "lamp", "pattern": "block:3x5"},
        {"allocation": "global", "score": "random"},
    ],
    ids=lambda method: " ".join(method.values()),
)
def test_the_workers_rank_as_one_process_does(client, method, dtype, tmp_path, no_reading_here, monkeypatch):
    path, recipe = checkpoint(tmp_path, dtype), sw.Recipe(0.5, **method)
    expected, model = sw.plan(path, recipe).ranking.table, sw.load(path, executor=client)
    monkeypatch.setattr(arrays, "CHUNK", 20_000)  # several batches
    no_reading_here()
    assert np.array_equal(sw.plan(model, recipe).ranking.table, expected)


def test_the_workers_summarise_and_count_as_one_process_does(client, tmp_path, no_reading_here, monkeypatch):
    path = checkpoint(tmp_path)
    peer, model = sw.Inspector(path), sw.load(path, executor=client)
    peer.layer, summary = "3.weight", sw.summary(path)
    no_reading_here()
    pd.testing.assert_frame_equal(sw.summary(model).layers, summary.layers, check_exact=True)
    monkeypatch.undo()  # the client chooses a histogram's edges, from a small sample
    view = sw.Inspector(model)
    with distributed.get_task_stream(client) as stream:
        view.layer = "3.weight"
        assert error_of(view) is None
    assert stream.data
    assert [shown(view, name) for name in ("_tree", "_closeup")] == [
        shown(peer, name) for name in ("_tree", "_closeup")
    ]
    view.close()
    peer.close()


def test_an_export_is_the_same_to_the_byte(client, tmp_path, monkeypatch):
    path = checkpoint(tmp_path)
    sw.plan(path, GLOBAL).save(tmp_path / "here")
    plan = sw.plan(sw.load(path, executor=client), GLOBAL)
    monkeypatch.setattr(type(plan.ranking.orders[0]), "mask", lambda *_: pytest.fail("The client made a mask."))
    plan.save(tmp_path / "there")
    assert files_in(tmp_path / "there") == files_in(tmp_path / "here")


def test_the_widgets_use_the_workers(client, tmp_path, monkeypatch):
    path = checkpoint(tmp_path)
    monkeypatch.setattr(limits, "MAX_READ_AT_ONCE", 1000)
    model = sw.load(path, executor=client)
    for make, result in (
        (lambda source: sw.Explorer(source, recipe=GLOBAL), lambda view: view.plan.counts.tolist()),
        (sw.Inspector, lambda view: view.summary.layers["std"].tolist()),
    ):
        with distributed.get_task_stream(client) as stream:
            view = make(model)
            assert error_of(view) is None
        assert len({task["worker"] for task in stream.data}) == 2
        peer = make(path)
        assert result(view) == result(peer)
        view.close()
        peer.close()


def test_the_summary_command_takes_a_scheduler(client, tmp_path, capsys):
    path = str(checkpoint(tmp_path))
    assert cli.main(["summary", path]) == 0
    expected = capsys.readouterr().out
    with distributed.get_task_stream(client) as stream:
        assert cli.main(["summary", path, "--scheduler", client.scheduler.address]) == 0
    assert capsys.readouterr().out == expected
    assert stream.data


def test_cancelling_leaves_no_task_and_no_export_and_the_work_can_go_on(client, tmp_path):
    path = checkpoint(tmp_path)
    model = sw.load(path, executor=client)

    def cancel(label, done):
        if done and done > 0.1:
            raise progress.Cancelled

    with distributed.get_task_stream(client) as stream, pytest.raises(progress.Cancelled), progress.listening(cancel):
        sw.plan(model, GLOBAL)
    assert len(stream.data) < 20
    plan = sw.plan(model, GLOBAL)
    assert np.array_equal(plan.ranking.table, sw.plan(path, GLOBAL).ranking.table)
    with pytest.raises(progress.Cancelled), progress.listening(cancel):
        plan.save(tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a path that leads each process elsewhere")
def test_a_worker_that_cannot_see_the_path_is_named_and_no_export_is_left(client, tmp_path, monkeypatch):
    path = checkpoint(tmp_path)
    monkeypatch.chdir(tmp_path)
    client.run(os.chdir, tmp_path)
    model = sw.load("/proc/self/cwd/model.safetensors", executor=client)
    plan = sw.plan(model, GLOBAL)
    client.run(os.chdir, "/", workers=[next(iter(client.nthreads()))])
    with pytest.raises(sw.Error, match=r"The worker on .* cannot see .*model\.safetensors"):
        plan.save(tmp_path / "out")
    assert list(tmp_path.iterdir()) == [path]
    client.run(os.chdir, "/")
    with pytest.raises(sw.Error, match="cannot see"):
        sw.summary(model)


def test_a_worker_that_is_killed_in_mid_run_changes_nothing(client, tmp_path):
    path = checkpoint(tmp_path)
    victims = [psutil.Process(next(iter(client.run(os.getpid).values())))]

    def kill(label, done):
        if victims and done and done > 0.2:
            victims.pop().kill()

    with progress.listening(kill):
        table = sw.plan(sw.load(path, executor=client), GLOBAL).ranking.table
    assert not victims
    assert np.array_equal(table, sw.plan(path, GLOBAL).ranking.table)


@pytest.mark.parametrize(
    "make", [ThreadPoolExecutor, lambda count: ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))]
)
def test_any_executor_serves_and_one_that_is_shut_down_is_named(make, tmp_path):
    path = checkpoint(tmp_path)
    with make(1) as executor:
        model = sw.load(path, executor=executor)
        assert np.array_equal(sw.plan(model, GLOBAL).ranking.table, sw.plan(path, GLOBAL).ranking.table)
    with pytest.raises(sw.Error, match=r"The executor could not do the work.*shutdown"):
        sw.summary(model)


def test_what_cannot_go_to_workers_is_refused(tmp_path):
    with pytest.raises(sw.Error, match=r"executor must be a dask\.distributed\.Client"):
        sw.load(checkpoint(tmp_path), executor="tcp://127.0.0.1:8786")
    with ThreadPoolExecutor(1) as executor, pytest.raises(sw.Error, match="file"):
        sw.load(torch.nn.Linear(2, 2), executor=executor)
    with pytest.raises(sw.Error, match=r"has sparsewidgets .* Install 0\.0\.0 there"):
        workers.run_task(b"", "0.0.0")


def test_with_no_worker_left_it_says_so_and_goes_on_when_one_comes(tmp_path):
    path, said = checkpoint(tmp_path), []
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100, "processes": False}
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, protocol="tcp://", **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
        warnings.catch_warnings(action="always"),
    ):
        warnings.showwarning = lambda message, *_: (said.append(str(message)), cluster.scale(1))
        rescue = threading.Timer(20, cluster.scale, [1])  # or silence would hang the test
        rescue.start()
        plan = sw.plan(sw.load(path, executor=connected), GLOBAL)
        rescue.cancel()
    assert sum("the Dask cluster has no worker" in each for each in said) == 1
    assert plan.layers.equals(sw.plan(path, GLOBAL).layers)
