import math
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto
from torch.utils.tensorboard import SummaryWriter

import sparsewidgets as sw
from sparsewidgets.runs import records
from sparsewidgets.runs.folder import LogFolder
from tests.runs.peer import accumulated, scalar, write_events

FILE = "events.out.tfevents.1"


def pairs(folder, **options):
    scalars = sw.read_runs(folder, **options).scalars
    return list(zip(scalars["step"], scalars["value"], strict=True))


@given(st.lists(st.binary(max_size=300) | st.binary(min_size=1, max_size=9).map(lambda part: part * 700)))
def test_checksums_are_tensorboards(messages):
    ours = [int.from_bytes(records.checksum(message), "little") for message in messages]
    assert ours == [masked_crc32c(message) for message in messages]


def test_torchs_files_read_back_complete(tmp_path):
    weights = torch.randn(30, 500)
    with SummaryWriter(tmp_path / "sweep/a") as writer:
        for step in range(12_000):
            writer.add_scalar("loss", step / 4, step, new_style=step % 2 == 0)
        for step, row in enumerate(weights):
            writer.add_histogram("w", row, step)
        for value in (1, 2, math.inf):
            writer.add_scalar("stepless", value)
        writer.add_scalar("double", 0.1, 1, new_style=True, double_precision=True)
        writer.add_scalars("group", {"left": 1, "right": 2}, 5)
        writer.add_text("note", "```\n**mine**\n```", 2)
        writer.add_image("picture", torch.rand(3, 8, 8))
        writer.add_pr_curve("curve", torch.ones(4), torch.rand(4))
    runs = sw.read_runs(tmp_path)
    assert runs.names == ["sweep/a", "sweep/a/group_left", "sweep/a/group_right"]
    assert list(runs.scalars) == ["run", "tag", "step", "value", "wall_time"]
    values = runs.scalars.groupby("tag")["value"].agg(list).to_dict()
    assert values == {
        "loss": [n / 4 for n in range(12_000)],
        "stepless": [1, 2, math.inf],
        "double": [0.1],
        "group": [1, 2],
    }
    assert runs.text[["tag", "step", "text"]].to_numpy().tolist() == [["note", 2, "```\n**mine**\n```"]]
    assert runs.histograms["wall_time"].tolist() == [
        e.wall_time for e in accumulated(tmp_path / "sweep/a").Histograms("w")
    ]
    for row, logged in zip(weights.double().numpy(), runs.histograms.to_dict("records"), strict=True):
        assert (logged["count"], logged["min"], logged["max"]) == (500, row.min(), row.max())
        assert (logged["sum"], logged["sum_squares"]) == pytest.approx((row.sum(), row @ row))
        assert np.array_equal(logged["counts"], np.histogram(row, logged["edges"])[0])


def test_tensor_style_values_name_their_plugin_once(tmp_path):
    def tensor(step, proto, plugin=""):
        value = {"tag": "x", "tensor": proto, "metadata": {"plugin_data": {"plugin_name": plugin}}}
        return {"step": step, "summary": {"value": [value]}}

    later = [make_tensor_proto(np.float64(0.1)), make_tensor_proto(np.int64(7)), make_tensor_proto(np.float16(2.5))]
    later += [{"dtype": 14, "half_val": [0x47C3]}, {"dtype": 1, "tensor_content": np.float32(8).tobytes()}]
    write_events(tmp_path / FILE, [tensor(0, make_tensor_proto(1.5), "scalars")])
    write_events(tmp_path / f"{FILE}0", [tensor(step, proto) for step, proto in enumerate(later, 1)])
    others = [histogram_pb("h", [0, 1, 1, 4], buckets=4), histogram_pb("h", []), text_pb("t", [["a", "b"], ["c", "é"]])]
    write_events(tmp_path / FILE, [{"summary": summary} for summary in others])
    assert pairs(tmp_path) == list(enumerate([1.5, 0.1, 7, 2.5, 99840, 8]))
    runs = sw.read_runs(tmp_path)
    assert [counts.tolist() for counts in runs.histograms["counts"]] == [[1, 2, 0, 1], []]
    assert runs.histograms["edges"][0].tolist() == [0, 1, 2, 3, 4]
    assert runs.text["text"].tolist() == ["a\tb\nc\té"]

    write_events(tmp_path / f"{FILE}0", [tensor(6, make_tensor_proto([1.0, 2.0])), tensor(7, make_tensor_proto(3.0))])
    with pytest.warns(UserWarning, match="malformed values of 'x'"):
        assert pairs(tmp_path)[-2:] == [(5, 8), (7, 3)]


def test_a_restart_supersedes_the_steps_that_it_repeats(tmp_path):
    write_events(tmp_path / f"{FILE}.z", [scalar(step, 1, time=step) for step in range(5)])
    write_events(tmp_path / f"{FILE}.a", [scalar(step, 2, time=10 + step) for step in (2, 3)])
    assert pairs(tmp_path) == [(0, 1), (1, 1), (2, 2), (3, 2)]
    assert repr(sw.read_runs(tmp_path)).endswith("1 run; scalars 4, histograms 0, text 0; 3 superseded by restarts>")
    assert pairs(tmp_path, restarts="all") == [*((step, 1) for step in range(5)), (2, 2), (3, 2)]


def test_torchs_purge_step_is_followed(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in range(4):
            writer.add_scalar("x", 1, step)
    with SummaryWriter(tmp_path, purge_step=2) as writer:
        writer.add_scalar("x", 2, 9)
    assert pairs(tmp_path) == [(0, 1), (1, 1), (9, 2)]


def test_writers_side_by_side_are_no_restart(tmp_path):
    for rank in (0, 1):
        write_events(tmp_path / f"{FILE}.{rank}", [scalar(step, rank, time=step + rank / 10) for step in range(3)])
    assert len(pairs(tmp_path)) == 6


@given(st.data())
def test_damage_anywhere_gives_what_is_whole_and_says_where_it_ends(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / FILE
    ends = write_events(path, [scalar(step, step) for step in range(20)])
    content, at, cut = bytearray(path.read_bytes()), data.draw(st.integers(0, ends[-1] - 1)), data.draw(st.booleans())
    content[at] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[: at + 1 - (at + 1 in ends)] if cut else content)
    whole = sum(end <= at for end in ends)
    with pytest.warns(UserWarning, match=f"ends at byte {[0, *ends][whole]} of") as caught:
        assert pairs(path.parent) == [(step, step) for step in range(whole)]
    assert (f"after step {whole - 1}." if whole else "before any step") in str(caught[0].message)
    assert caught[0].filename == __file__


def test_a_record_that_is_no_event_ends_only_its_own_file(tmp_path):
    write_events(tmp_path / "a" / FILE, [scalar(0, 1), b"\xff\xff\xff", scalar(1, 1)])
    write_events(tmp_path / "b" / FILE, [scalar(5, 2)])
    with pytest.warns(UserWarning, match=f"a/{FILE} is damaged"):
        assert pairs(tmp_path) == [(0, 1), (5, 2)]


@pytest.mark.parametrize("block", [30, 100, 2**20])
def test_a_growing_file_is_read_on_from_where_it_was(tmp_path, monkeypatch, block):
    monkeypatch.setattr(records, "_BLOCK", block)
    ends = write_events(tmp_path / "whole", [scalar(step, step, tag="x" * 9) for step in range(30)])
    content, path = (tmp_path / "whole").read_bytes(), tmp_path / FILE
    path.touch()
    folder = LogFolder(tmp_path)
    for size in [*range(17, len(content), 53), len(content)]:
        path.write_bytes(content[:size])
        folder.refresh()
        assert folder.series(".", "scalars", "x" * 9).values.tolist() == list(range(sum(end <= size for end in ends)))
        assert folder.problems(live=True) == []
    version = folder.version
    folder.refresh()
    assert folder.version == version

    path.unlink()
    write_events(path, [scalar(step, -1, time=5) for step in range(99)])
    folder.refresh()
    assert folder.version > version
    assert folder.tags(".", "scalars") == ["x"]


def test_links_are_followed_once_and_one_file_can_be_read(tmp_path):
    write_events(tmp_path / "logs/run" / FILE, [scalar(0, 1)])
    write_events(tmp_path / "elsewhere" / FILE, [scalar(0, 2)])
    (tmp_path / "logs/run" / f"._{FILE}").write_bytes(b"a Finder companion file")
    for name, target in {"latest": "logs/run", "loop": "logs", "other": "elsewhere"}.items():
        (tmp_path / "logs" / name).symlink_to(tmp_path / target)
    with warnings.catch_warnings(action="error"):
        assert sw.read_runs(tmp_path / "logs").names == ["other", "run"]
    assert pairs(f'"{tmp_path / "elsewhere" / FILE}"') == [(0, 2)]


def test_an_empty_run_gives_empty_tables(tmp_path):
    sw.RunWriter(tmp_path, "run").close()
    runs = sw.read_runs(tmp_path)
    assert (runs.names, len(runs.scalars), len(runs.histograms), list(runs.text)[:4]) == (
        ["run"],
        0,
        0,
        ["run", "tag", "step", "text"],
    )


def test_folders_without_runs(tmp_path):
    with pytest.raises(sw.Error, match="no TensorBoard event files"):
        sw.read_runs(tmp_path)
    with pytest.raises(sw.Error, match="no folder"):
        sw.read_runs(tmp_path / "missing")
    with pytest.raises(sw.Error, match="latest, all"):
        sw.read_runs(tmp_path, restarts="first")
