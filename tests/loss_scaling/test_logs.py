import gzip
import io
import tracemalloc
import zlib
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparsewidgets as sw
from sparsewidgets.loss_scaling.logs.decoding import decoded
from sparsewidgets.loss_scaling.logs.scanner import scanned

DEEPSPEED = "[deepspeed] OVERFLOW! Rank {rank} Skipping step. Attempted loss scale: {before}, reducing to {after}"
HELD = (
    "[deepspeed] OVERFLOW! Rank {rank} Skipping step. Attempted loss scale: {before}, but hysteresis is 2. "
    "Reducing hysteresis to 1"
)
FUSED = (
    "Grad overflow on iteration {step}\nReducing dynamic loss scale from {before} to {after}\n"
    "[Rank {rank}] Overflow detected. Skipping step. Attempted loss scale: {before}, reducing to {after}"
)
FAIRSEQ = "NOTE: gradient overflow detected, ignoring gradient, setting loss scale to: {after}"
APEX = "Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to {after}"
MEGATRON = (
    " iteration {step:8d}/    1000 | consumed samples: 640 | lm loss: 9.1E+00 | loss scale: {scale:.1f} | "
    "grad norm: 2.1 | number of skipped iterations: {skipped:3d} | number of nan iterations:   0 |"
)
STAMP = "[2024-03-01 23:{minute:02d}:{second:02d},123] [INFO] [loss_scaler.py:183:update_scale] "
BAR = "\r 3%|█▏ | 0/400 [00:01<?]\r\x1b[32m 4%|█▏ | {step}/400 [00:12<09:14, 1.2it/s]\x1b[0m"
SAMPLE = f"Época 1 ✓\n{HELD}\n{DEEPSPEED}\nstep=50 loss=2.0\n".format(rank=0, before=65536, after=32768.0)


def log_of(history, wording, ranks=1, front=""):
    lines = []
    for row in history[history["overflow"]].itertuples():
        minute, second = divmod(row.step * 5, 60)
        line = front + (HELD if row.event == "hysteresis" else wording)
        values = {"step": row.step, "before": row.scale_before, "after": row.scale, "minute": minute, "second": second}
        lines += [line.format(rank=rank, **values) for rank in range(ranks)]
    return "\n".join(lines)


def events(history, columns=("step", "scale")):
    return history[history["overflow"]][list(columns)].values.tolist()


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("front", ["", STAMP, BAR, "{rank}: "], ids=["bare", "stamped", "bar", "labelled"])
@pytest.mark.parametrize("wording", [DEEPSPEED, FUSED, FAIRSEQ, APEX], ids=["deepspeed", "fused", "fairseq", "apex"])
@pytest.mark.parametrize("name", ["start too high", "bursts"])
def test_one_event_for_each_skipped_step(name, wording, front, ranks):
    scenario = sw.Scenario(name)
    truth = sw.simulate(scenario, scenario.scaler("deepspeed" if wording is DEEPSPEED else "torch"))
    found = sw.read_scaler_log(log_of(truth, wording, ranks, front))
    columns = ["step", "scale"] if front is BAR or wording is FUSED else ["scale"]
    assert events(found, columns) == events(truth, columns)
    if name == "start too high" or "step" in columns:
        assert sw.diagnose(found).kind == sw.diagnose(truth).kind


def test_ranks_that_lag_share_a_line_or_follow_one_another():
    truth = sw.simulate("start too high")
    first, second = (log_of(truth, DEEPSPEED.replace("{rank}", rank)).splitlines() for rank in "01")
    lagging = [line for pair in zip(first, ["", "", *second], strict=False) for line in pair] + second[-2:]
    for lines in (first + second, lagging, map("".join, zip(first, second, strict=True))):
        assert events(sw.read_scaler_log("\n".join(lines)), ["scale"]) == events(truth, ["scale"])
    unranked = [APEX.format(after=scale) for scale in [64] * 3 + [32] * 3 + [16] * 3 + [8, 8, 4, 8, 4, 4] + [2] * 6]
    assert sw.read_scaler_log("\n".join(unranked))["scale"].tolist() == [64, 32, 16, 8, 4, 2, 2]


@pytest.mark.parametrize("interval", [1, 10, 50])
@pytest.mark.parametrize("name", ["healthy", "bursts", "nan"])
def test_megatron_intervals(name, interval):
    scenario = sw.Scenario(name)
    truth, lines = sw.simulate(scenario, scenario.scaler("megatron")), []
    for end in range(interval, 201, interval):
        part = truth[end - interval : end]
        lines += [
            log_of(part, DEEPSPEED),
            *[MEGATRON.format(step=end, scale=part["scale"].iloc[-1], skipped=part["overflow"].sum())] * 2,
        ]
    found = sw.read_scaler_log("\n".join(lines))
    assert found["step"].tolist() == list(range(interval, 201, interval))
    ours, expected = sw.diagnose(found), sw.diagnose(truth)
    assert found.attrs["verdict"] == str(ours)
    assert (ours.kind, ours.is_stable) == (expected.kind, expected.is_stable)
    assert ours.statistics.applied_steps == expected.statistics.applied_steps


def test_one_rank_that_says_it_twice():
    truth = sw.simulate("start too high")
    for wording in (f"{DEEPSPEED}\n{DEEPSPEED}", f"{DEEPSPEED}\n{FUSED.splitlines()[-1]}"):
        assert events(sw.read_scaler_log(log_of(truth, wording, 2)), ["scale"]) == events(truth, ["scale"])


def test_probes_after_a_stale_step_number_are_not_taken_for_thrashing():
    probes = (DEEPSPEED.format(rank=0, before=65536, after=32768) + "\n") * 30
    found = sw.read_scaler_log(f"step=0 loss=9\n100%|██| 500/500 [00:03<00:00]\n{probes}")
    assert (len(found), found["step"][0], sw.diagnose(found).kind) == (30, 1, "healthy")


def test_a_restart_keeps_both_attempts():
    lines = [MEGATRON.format(step=step, scale=scale, skipped=0) for step, scale in [(510, 8), (520, 4), (510, 2)]]
    found = sw.read_scaler_log("\n".join(lines))
    assert found[["step", "scale", "span"]].values.tolist() == [[510, 8, 10], [520, 4, 10], [530, 2, 10]]
    assert found["step_source"].tolist() == ["logged", "logged", "estimated"]


@pytest.mark.parametrize(
    "ending",
    [
        '  raise Exception("Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.")\n'
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run.\n",
        "FloatingPointError: Minimum loss scale reached (0.0001). Your loss is probably exploding.\n",
    ],
)
def test_a_fatal_error_is_one_last_event(ending):
    found = sw.read_scaler_log(APEX.format(after=1.0) + "\n" + ending * 2)
    assert found[["scale", "collapsed"]].values.tolist() == [[1, False], [1, True]]
    assert found.attrs["verdict"].startswith("Collapse")
    assert sw.diagnose(sw.read_scaler_log(ending)).kind == "collapse"


def test_numbers_of_any_size_and_a_scale_stuck_at_its_floor():
    scales = [("4294967296", "2147483648.0"), ("4e-320", "2e-320"), ("1", "1"), ("1", "1"), ("1.0", "1.0")]
    found = sw.read_scaler_log("\n".join(DEEPSPEED.format(rank=0, before=a, after=b) for a, b in scales))
    assert found["scale"].tolist() == [2**31, 2e-320, 1, 1, 1]


def test_steps_after_the_last_overflow_end_the_warm_up():
    warm_up = log_of(sw.simulate("start too high")[:15], DEEPSPEED)
    verdict = sw.diagnose(sw.read_scaler_log(warm_up))
    assert (verdict.kind, verdict.is_stable, verdict.statistics.applied_steps) == ("warm-up", None, None)
    longer = sw.read_scaler_log(f"{warm_up}\nstep=900, skipped=15, lr=[0.1]\nEvaluating: 3/2000 [00:01<10:00]")
    assert (len(longer), sw.diagnose(longer).kind, sw.diagnose(longer[:5]).kind) == (15, "healthy", "warm-up")
    assert sw.diagnose(longer).statistics.applied_steps == 900 - 15


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "shift_jis"])
def test_encodings_and_line_endings(encoding, newline, tmp_path):
    (tmp_path / "my run.log").write_bytes(SAMPLE.replace("\n", newline).encode(encoding, "replace"))
    assert sw.read_scaler_log(f'"{tmp_path}/my run.log" ')["scale"].tolist() == [65536, 32768]


@given(st.integers(1, 300), st.sampled_from([bytes, gzip.compress]), st.sampled_from(["utf-8", "utf-16"]))
def test_a_log_may_be_cut_anywhere(size, pack, encoding):
    text = log_of(sw.simulate("start too high")[:6], FUSED, 2, STAMP) + "\n" + SAMPLE
    data, whole = pack(text.encode(encoding)[:500]) + pack(text.encode(encoding)[500:]), io.StringIO(text)
    file, expected = io.BytesIO(data), sw.read_scaler_log(whole)
    pipe = SimpleNamespace(read=lambda wanted: file.read(size))
    pd.testing.assert_frame_equal(sw.read_scaler_log(pipe), expected)
    # A short log is decoded in one piece, so the scanner's own cuts are tried apart.
    lowered = b"".join(decoded(iter([data])))
    pd.testing.assert_frame_equal(scanned(lowered[at : at + size] for at in range(0, len(lowered), size)), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("front", [BAR.format(step=1), "\x1b[1m*\x1b[0m", "🚀", "训练开始 ", "*\0\0\0"], ids=ascii)
def test_a_log_is_read_whatever_comes_before_its_lines(front, encoding):
    data = f"{front * 300}\n{SAMPLE}".encode(encoding, "replace")
    # Detection fails on wide text without a byte order mark, if it begins with damage or hardly a printable letter.
    is_wide, is_marked = encoding not in ("utf-8", "gbk"), encoding == "utf-16"
    is_detected = not is_wide or is_marked or front[0] in "\r训"
    for each in (data, data[:-1]):
        assert sw.read_scaler_log(each, encoding=None if is_detected else encoding)["scale"].tolist() == [65536, 32768]
    named = "utf-16-le" if is_marked else encoding
    damaged = sw.read_scaler_log(b"\xd8\xd8\xff\x00" + data, encoding=named if is_wide else None)
    assert damaged["scale"].tolist() == [65536, 32768]


def test_a_named_encoding_serves_every_source_of_bytes_and_is_asked_for(tmp_path):
    (path := tmp_path / "a.log").write_bytes(data := b"\xd8\xd8" + SAMPLE.encode("utf-16-le"))
    with pytest.raises(sw.Error, match=r"no loss scaler lines.*encoding="):
        sw.read_scaler_log(path)
    for source in (path, io.BytesIO(data), gzip.compress(data), SAMPLE, io.StringIO(SAMPLE)):
        assert sw.read_scaler_log(source, encoding="utf-16-le")["scale"].tolist() == [65536, 32768]
    for encoding, message in {"utf-16": "cannot be read as utf-16", "base64": "must name an encoding"}.items():
        with pytest.raises(sw.Error, match=message):
            sw.read_scaler_log(path, encoding=encoding)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_is_enough_where_a_log_starts_without_words(encoding):
    text = "\ufeff" + "1.0 2.0 3.0\n" * 10_000 + SAMPLE
    assert sw.read_scaler_log(text.encode(encoding))["scale"].tolist() == [65536, 32768]


def test_wide_characters_may_be_cut_between_pieces():
    data = ("loss 🚀\n" * 10_000 + SAMPLE).encode("utf-16-le")
    pieces = (data[at : at + 7] for at in range(0, len(data), 7))
    assert b"".join(decoded(pieces)) == data.decode("utf-16-le").encode().lower()


def test_a_gzip_file_is_read_as_far_as_it_has_been_written():
    packer, last = zlib.compressobj(wbits=31), gzip.compress(APEX.format(after=4).encode())
    flushed = packer.compress(SAMPLE.encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
    data = flushed + packer.flush()
    for end in range(len(flushed), len(data) + 12):
        assert sw.read_scaler_log((data + last)[:end])["scale"].tolist() == [65536, 32768]
    assert sw.read_scaler_log(data + last + bytes(9))["scale"].tolist() == [65536, 32768, 4]


@pytest.mark.parametrize("filler", [b"epoch 1 | loss 2.31 | lr 0.0001\n", b"\0"])
def test_memory_does_not_grow_with_the_log(filler, tmp_path):
    with gzip.open(tmp_path / "long.gz", "wb", compresslevel=1) as file:
        file.write(SAMPLE.encode() * 2 + filler * (60_000_000 // len(filler)) + APEX.format(after=4).encode())
    sw.read_scaler_log(SAMPLE.encode())  # chardet loads its tables once, whatever the log
    tracemalloc.start()
    found = sw.read_scaler_log(tmp_path / "long.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found["scale"].iloc[-1], peak < 15_000_000) == (4, True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("epoch 1 loss 0.5\nloss_scale = dynamic", "no loss scaler lines.*DeepSpeed, Megatron, fairseq and Apex"),
        ("", "no loss scaler lines"),
        (bytes(range(256)) * 9, "no loss scaler lines"),
        ("runs/missing.log", "Cannot read runs/missing.log"),
        (".", "not a file"),
        (b"PK\x03\x04...", "zip archive"),
        (b"\x1f\x8b broken", "damaged"),
        pytest.param(gzip.compress(SAMPLE.encode())[:-8] + bytes(8), "damaged.*CRC", id="wrong checksum"),
        pytest.param(gzip.compress(SAMPLE.encode()) + b"more text", "damaged", id="text after gzip"),
        (7, "Expected a path"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(sw.Error, match=message):
        sw.read_scaler_log(source)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("start", ["", "0.125,17\n" * 9000], ids=["at once", "after numbers"])
def test_a_wide_log_in_capitals_without_a_mark(encoding, start):
    assert sw.read_scaler_log((start + SAMPLE).upper().encode(encoding)).equals(sw.read_scaler_log(start + SAMPLE))
