"""What is written is checked with TensorBoard's own reader."""

import io
import math
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import threading
from importlib.metadata import version

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboard.plugin_util import markdown_to_safe_html

import sparsewidgets as sw
from tests.runs.peer import accumulated, points

LOW_PRECISION = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2]


@pytest.fixture
def run(tmp_path):
    with sw.RunWriter(tmp_path, "run") as writer:
        yield writer


def picture(run, tag):
    return np.asarray(Image.open(io.BytesIO(accumulated(run.path).Images(tag)[0].encoded_image_string)))


def test_scalars_are_readable_at_once_and_groups_stay_in_one_run(run):
    run.add_scalar("loss", torch.tensor([0.5], requires_grad=True), torch.tensor(3))
    run.add_scalars("lr", {"body": np.float32(0.25), "head": 2}, 7)
    assert points(run.path) == {"loss": [(3, 0.5)], "lr/body": [(7, 0.25)], "lr/head": [(7, 2)]}
    assert [path.is_file() for path in run.path.iterdir()] == [True]


def test_the_counter_moves_on_when_a_tag_repeats_and_can_be_set(run):
    for value in (1, 2):
        run.add_scalar("a", value)
        run.add_scalars("b", {"c": value})
    run.step = 50
    run.add_scalar("a", 3)
    run.step += 1
    run.add_scalar("a", 4)
    run.add_scalar("b/c", 5, step=900)
    assert points(run.path) == {"a": [(0, 1), (1, 2), (50, 3), (51, 4)], "b/c": [(0, 1), (1, 2), (900, 5)]}
    assert run.step == 51


def test_odd_scalars(run):
    for value in (torch.tensor(99840.0).bfloat16(), torch.tensor(448.0).to(torch.float8_e4m3fn), True, -math.inf):
        run.add_scalar("x", value)
    run.add_scalar("nan", math.nan)
    with pytest.warns(UserWarning, match="beyond float32"):
        run.add_scalar("x", 10**400)
    assert [value for _, value in points(run.path)["x"]] == [99840, 448, 1, -math.inf, math.inf]
    assert math.isnan(points(run.path)["nan"][0][1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.bool, *LOW_PRECISION])
def test_histogram_figures_match_numpy(run, dtype, device):
    tensor = (torch.randn(700, 900) * (1e5 if dtype == torch.bfloat16 else 20)).to(device, dtype).T
    run.add_histogram("w", tensor, 4)
    (event,) = accumulated(run.path).Histograms("w")
    found, values = event.histogram_value, tensor.cpu().double().numpy()
    assert (event.step, found.num, found.min, found.max) == (4, values.size, values.min(), values.max())
    assert (found.sum, found.sum_squares) == pytest.approx((values.sum(), (values**2).sum()), rel=1e-9)
    assert found.bucket == np.histogram(values, [found.min, *found.bucket_limit])[0].tolist()


@pytest.mark.parametrize("scale", [1, 1e-40, torch.full((1,), 1e-300, dtype=torch.float64)])
@pytest.mark.parametrize("shift", [lambda x: x, torch.abs, lambda x: -x.abs()])
def test_a_pruned_layers_zeros_get_a_bin_of_their_own(run, shift, scale, device):
    values = shift(torch.linspace(-3, 4, 5000) * (torch.arange(5000) % 5 == 0)) * scale
    run.add_histogram("w", values.to(device))
    found = accumulated(run.path).Histograms("w")[0].histogram_value
    assert found.bucket == np.histogram(values.double(), [found.min, *found.bucket_limit])[0].tolist()
    assert max(found.bucket) == 4000


def test_nonfinite_and_empty_histograms(run, device):
    for values in ([1, 3, math.nan, math.inf, -math.inf], [math.nan], [], [2, 2]):
        run.add_histogram("w", torch.tensor(values, device=device))
    found = [event.histogram_value for event in accumulated(run.path).Histograms("w")]
    assert [(each.num, sum(each.bucket), each.sum, each.sum_squares) for each in found] == [
        (2, 2, 4, 10),
        (0, 0, 0, 0),
        (0, 0, 0, 0),
        (2, 2, 4, 8),
    ]
    assert (found[0].min, found[0].max, found[3].min, found[3].max) == (1, 3, 2, 2)
    assert points(run.path) == {"w/nans": list(enumerate([1, 1, 0, 0])), "w/infs": list(enumerate([2, 0, 0, 0]))}


@given(st.lists(st.sampled_from(["`", "```", "~~~", "\n", "\r", " ", "<img src=x>", "# a", "**b**", "é", "\0"])))
def test_text_stays_text_and_reads_back(tmp_path_factory, parts):
    text, folder = "".join(parts), tmp_path_factory.mktemp("text")
    with sw.RunWriter(folder) as run:
        run.add_text("note", text)
    html = markdown_to_safe_html(accumulated(run.path).Tensors("note")[0].tensor_proto.string_val[0])
    assert "<" not in html.split("<pre><code>", 1)[1].removesuffix("</code></pre>")
    assert sw.read_runs(folder).text["text"].tolist() == [text]


def test_images(run):
    mask = torch.rand(300, 200) > 0.5
    colours = torch.randint(256, (3, 5, 6), dtype=torch.uint8)
    run.add_image("mask", mask)
    run.add_image("first", colours)
    run.add_image("last", colours.permute(1, 2, 0).numpy())
    run.add_image("wide", torch.tensor([[-1e5, 0, 1e5]]).bfloat16())
    run.add_image("holes", torch.tensor([[0, 1, math.nan]]).to(torch.float8_e5m2))
    run.add_image("empty", torch.empty(0, 4))
    assert np.array_equal(picture(run, "mask"), mask.numpy() * 255)
    assert np.array_equal(picture(run, "first"), colours.permute(1, 2, 0))
    assert np.array_equal(picture(run, "last"), picture(run, "first"))
    assert picture(run, "wide").tolist() == [[0, 128, 255]]
    assert picture(run, "holes").tolist() == [[[0, 0, 0], [255, 255, 255], [220, 38, 38]]]
    assert picture(run, "empty").tolist() == [[[0, 0, 0, 0]]]


def test_embeddings_keep_one_label_per_point(run):
    vectors = (torch.randn(4, 3) * 1e5).bfloat16()
    run.add_embedding("../words", vectors, ["a\tb", "c\nd\r", " ", ""])
    run.add_embedding("../words", vectors, {"digit": torch.arange(4), "na\tme": list("abcd")})
    assert np.array_equal(np.loadtxt(run.path / "embedding-0/vectors.tsv", np.float32), vectors.float())
    assert (run.path / "embedding-0/labels.tsv").read_text().splitlines() == ["a\\tb", "c\\nd\\r", '" "', '""']
    assert (run.path / "embedding-1/labels.tsv").read_text().splitlines()[:2] == ["digit\tna\\tme", "0\ta"]
    assert (run.path / "projector_config.pbtxt").read_text().count("../words:0000") == 2
    with pytest.raises(sw.Error, match="already has"):
        run.add_embedding("../words", vectors, step=1)
    with pytest.warns(UserWarning, match="NaN"):
        run.add_embedding("holes", torch.full((2, 2), math.nan))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.add_scalar("x", "1"), "array of numbers"),
        (lambda run: run.add_scalar("x", None), "array of numbers"),
        (lambda run: run.add_scalar("x", torch.empty(0)), "one number, not 0"),
        (lambda run: run.add_scalar("x", torch.ones((), device="meta")), "meta device"),
        (lambda run: run.add_scalar("x", 1j), "complex"),
        (lambda run: run.add_scalar("", 1), "tag must be"),
        (lambda run: run.add_scalar("x", 1, 0.5), "whole number"),
        (lambda run: run.add_scalar("x", 1, global_step=1), "closest is 'step'"),
        (lambda run: run.add_scalars("x", {"good": 1, "bad": [1, 2]}), "x/bad"),
        (lambda run: run.add_text("x", 1), "must be a string"),
        (lambda run: run.add_image("x", torch.ones(2, 2, 2, 2)), "flatten"),
        (lambda run: run.add_embedding("x", torch.empty(0, 3)), "one or more points"),
        (lambda run: run.add_embedding("x", torch.ones(2, 3), ["a"]), "2 points but 1"),
        (lambda run: run.add_embedding("x", torch.ones(2, 3), "ab"), "one label per point"),
        (lambda run: run.log(3), "Cannot log a int"),
        (lambda run: setattr(run, "step", -1), "0 or more"),
    ],
)
def test_bad_input_writes_nothing(run, call, message):
    before = {path: path.stat().st_size for path in run.path.iterdir()}
    with pytest.raises(sw.Error, match=message):
        call(run)
    assert {path: path.stat().st_size for path in run.path.iterdir()} == before


def test_an_earlier_run_is_left_alone(tmp_path):
    for value, name in enumerate(["a", "a", "a", None, None, "sweep/1"]):
        with sw.RunWriter(tmp_path, name) as run:
            run.add_scalar("x", value)
    scalars = sw.read_runs(tmp_path).scalars.sort_values("value")
    assert scalars["run"].is_unique
    assert scalars["run"].iloc[[0, 1, 2, 5]].tolist() == ["a", "a-2", "a-3", "sweep/1"]


@pytest.mark.parametrize("name", ["..", "../out", "a/../../out", "..\\out", "{}/out", "", ".", "a\0", "link/out", 3])
def test_a_run_name_cannot_leave_the_log_folder(tmp_path, name):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/link").symlink_to(tmp_path)
    with pytest.raises(sw.Error, match="run name"):
        sw.RunWriter(tmp_path / "logs", name.format(tmp_path) if isinstance(name, str) else name)
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_folders_that_cannot_be_written(tmp_path):
    (tmp_path / "file").write_text("mine")
    for folder, name in [("file", None), ("file/inner", None), ("", "x" * 300)]:
        with pytest.raises(sw.Error, match="Cannot write a run in"):
            sw.RunWriter(tmp_path / folder, name)
    with pytest.raises(sw.Error, match="local folders"):
        sw.RunWriter("s3://bucket/runs")
    assert (tmp_path / "file").read_text() == "mine"


def test_the_command_is_quoted_and_a_closed_run_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with sw.RunWriter("it's $my runs") as run:
        assert shlex.split(run.command)[-2:] == ["--logdir", str(tmp_path / "it's $my runs")]
        assert "tensorboard" in shlex.split(run.command)[-3]
    run.close()
    run.flush()
    with pytest.raises(sw.Error, match="closed"):
        run.add_scalar("x", 1)


def test_threads_share_a_writer(run):
    threads = [threading.Thread(target=lambda: [run.add_scalar("x", 1) for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [step for step, _ in points(run.path)["x"]] == list(range(800))


def test_a_full_disk_and_a_kill_lose_nothing_that_was_logged(tmp_path):
    script = """if True:
        import os, resource, signal, sys, sparsewidgets as sw
        run = sw.RunWriter(sys.argv[1], "run")
        run.add_scalar("x", 0)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        try:
            run.add_text("long", "x" * 5000)
        except sw.Error as error:
            print(error, flush=True)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        for value in range(1, 500):
            run.add_scalar("x", value)
        run.flush()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    assert "Cannot write" in done.stdout
    assert points(tmp_path / "run") == {"x": [(step, step) for step in range(500)]}


def test_without_tensorboard_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    for entry in (sw.RunWriter, sw.read_runs):
        with pytest.raises(sw.Error, match="pip install tensorboard"):
            entry(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("has_script", [True, False])
def test_the_command_works_in_a_terminal_whose_path_lacks_tensorboard(run, tmp_path, monkeypatch, has_script):
    if not has_script:
        monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    bare = os.environ | {"PATH": str(tmp_path)}
    printed = subprocess.run(f"{run.command} --version", shell=True, env=bare, capture_output=True, check=True).stdout
    assert printed.decode().strip() == version("tensorboard")
