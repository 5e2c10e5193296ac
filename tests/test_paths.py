"""Writing that loses nothing, with real kills and real rivals."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

import sparsewidgets as sw
from sparsewidgets import cli
from sparsewidgets.paths import check_whole, replacing
from sparsewidgets.paths.scratch import Scratch

OLD = {"weights": "old", "config": "old", "gone": "old", "part/gone": "old"}
NEW = {"weights": "new", "config": "new", "added": "new", "pool/added": "new"}
MINE = {"notes": "mine", "data/set": "mine"}
# A server without torch, so that a fork is quick. Each line asks for a save that is killed before one of its steps.
KILLER = """
import json, os, signal, sys
from pathlib import Path
import filelock
from sparsewidgets.paths import replacing

for line in sys.stdin:
    folder, files, superseded, links, left = json.loads(line)
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue
    def count(event, arguments):
        global left
        if event in ("os.link", "os.symlink") and not links:
            raise PermissionError
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink"):
            if (left := left - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(count)
    with replacing(Path(folder), overwrite=True, superseded=lambda: superseded) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(text)
    os._exit(0)
"""
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and links")


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def visible(folder):
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file.read_text() for name, file in files.items() if not name.startswith(".")}


def litter(folder):
    return [each for each in folder.rglob("*") if each.name.startswith(".") or each.is_symlink()]


def save(folder, files, *, overwrite=True):
    with replacing(folder, overwrite=overwrite, superseded=lambda: OLD) as draft:
        fill(draft, files)


@pytest.fixture(scope="module")
def killed():
    with subprocess.Popen([sys.executable, "-c", KILLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def run(folder, step, *, links=True, files=NEW, superseded=tuple(OLD)):
            server.stdin.write(json.dumps([str(folder), files, superseded, links, step]).encode() + b"\n")
            server.stdin.flush()
            code = int(server.stdout.readline())
            assert code in (0, -signal.SIGKILL)
            # A draft with nothing in it counts as abandoned only once it is old.
            for draft in folder.parent.glob("**/.sparsewidgets-draft-*"):
                if all(each.name == "lock" for each in draft.iterdir()):
                    os.utime(draft, (0, 0))
            return code != 0

        yield run


@posix
@pytest.mark.parametrize("links", [True, False])
def test_a_kill_at_any_step_leaves_the_old_folder_or_the_new(tmp_path, killed, links):
    seen, step = set(), 0
    while killed(folder := fill(tmp_path / str(step), OLD | MINE), step, links=links):
        found = visible(folder)
        state = "old" if found == OLD | MINE else "new" if found == NEW | MINE else "half"
        seen.add(state)
        if state == "half":
            assert "weights" not in found
            with pytest.raises(sw.Error, match="interrupted"):
                sw.load(folder)
        with pytest.raises(sw.Error, match="already exists"):
            save(folder, NEW, overwrite=False)
        assert visible(folder) in (OLD | MINE, NEW | MINE)
        assert litter(folder) == []
        check_whole(folder)
        save(folder, NEW)
        assert visible(folder) == NEW | MINE
        step += 1
    assert seen == ({"old", "new"} if links else {"old", "new", "half"})
    assert (visible(folder), litter(folder)) == (NEW | MINE, [])
    assert not (folder / "part").exists()


@posix
@pytest.mark.parametrize("links", [True, False])
def test_a_kill_while_cleaning_up_loses_nothing_either(tmp_path, killed, links):
    first = 0
    while killed(folder := fill(tmp_path / f"find-{first}", OLD), first, links=links):
        if (folder / "added").is_symlink() or (folder / "added").exists():
            break
        first += 1
    for second in range(14):
        folder = fill(tmp_path / str(second), OLD)
        assert killed(folder, first, links=links)
        assert killed(folder, second, links=links)
        with pytest.raises(sw.Error, match="already exists"):
            save(folder, NEW, overwrite=False)
        assert (visible(folder), litter(folder)) == (OLD, [])


@posix
@pytest.mark.parametrize("existing", [False, True])
def test_a_killed_first_save_does_not_block_the_retry(tmp_path, killed, existing):
    for step in range(0, 200, 2):
        folder = tmp_path / str(step) / "out"
        (folder if existing else folder.parent).mkdir(parents=True)
        if not killed(folder, step) or visible(folder) == NEW:
            break
        assert visible(folder) == {}
        save(folder, NEW, overwrite=False)
        assert (visible(folder), litter(folder.parent)) == (NEW, [])
    assert step > 4
    assert visible(folder) == NEW


RIVAL = """
import sys
from pathlib import Path
from sparsewidgets.paths import replacing

folder, name = Path(sys.argv[1]), sys.argv[2]
print(flush=True), input()
for round in range(15):
    with replacing(folder / str(round), overwrite=True, superseded=lambda: "abc") as draft:
        draft.mkdir()
        for file in (name, *"0123456789"):
            (draft / file).write_text(name)
"""


def test_processes_that_save_to_one_folder_do_not_mix(tmp_path):
    for number in range(0, 15, 2):
        fill(tmp_path / str(number), {"0": "old"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    rivals = [subprocess.Popen([sys.executable, "-c", RIVAL, tmp_path, name], **pipes) for name in "abc"]
    for rival in rivals:
        rival.stdout.readline()
    for rival in rivals:
        rival.stdin.write(b"\n")
        rival.stdin.flush()
    for rival in rivals:
        rival.communicate()
    assert [rival.returncode for rival in rivals] == [0, 0, 0]
    for folder in tmp_path.iterdir():
        winner = (folder / "0").read_text()
        assert visible(folder) == dict.fromkeys(winner + "0123456789", winner)
    assert litter(tmp_path) == []


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_living_writers_draft_is_left_alone(tmp_path, overwrite):
    def slow():
        with replacing(tmp_path / "out", overwrite=overwrite, superseded=lambda: OLD) as draft:
            fill(draft, NEW)
            rival = threading.Thread(target=save, args=(tmp_path / "out", OLD))
            rival.start()
            rival.join()

    if overwrite:
        slow()
    else:
        with pytest.raises(sw.Error, match="already exists"):
            slow()
    assert (visible(tmp_path / "out"), litter(tmp_path)) == (NEW if overwrite else OLD, [])


def test_a_draft_that_is_not_locked_yet_is_left_alone_until_it_is_old(tmp_path):
    draft = tmp_path / ".sparsewidgets-draft-0"
    draft.mkdir()
    save(tmp_path / "first", NEW)
    assert draft.is_dir()
    os.utime(draft, (0, 0))
    save(tmp_path / "second", NEW)
    assert litter(tmp_path) == []


def test_the_working_directory_can_be_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, OLD))
    save(Path(), NEW)
    assert visible(Path()) == NEW


def test_a_file_system_without_locks(tmp_path, monkeypatch):
    monkeypatch.setattr("filelock.FileLock.acquire", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    save(fill(tmp_path, OLD), NEW)
    assert (visible(tmp_path), litter(tmp_path)) == (NEW, [])


@posix
def test_nothing_is_written_through_a_link(tmp_path):
    outside, folder = fill(tmp_path / "outside", {"added": "mine"}), fill(tmp_path / "out", {"config": "old"})
    (folder / "weights").symlink_to("../outside/added")
    (folder / "pool").symlink_to(outside)
    with pytest.raises(sw.Error, match="pool is a link"):
        save(folder, NEW)
    (folder / "pool").unlink()
    save(folder, NEW)
    assert (visible(folder), visible(outside)) == (NEW, {"added": "mine"})


def test_a_draft_that_came_with_a_folder_moves_nothing_outside_it(tmp_path):
    names = json.dumps(["../notes", str(tmp_path / "notes")])
    fill(
        tmp_path, {"notes": "mine", **{f"out/.sparsewidgets-draft-0/{name}": names for name in ("moving", "arriving")}}
    )
    save(tmp_path / "out", NEW)
    assert (tmp_path / "notes").read_text() == "mine"
    assert litter(tmp_path) == []


def test_the_draft_of_an_earlier_release_is_kept_and_does_not_block(tmp_path):
    save(fill(tmp_path, {".sparsewidgets-0f/.old/weights": "old"}), NEW, overwrite=False)
    assert (tmp_path / ".sparsewidgets-0f/.old/weights").read_text() == "old"


@pytest.mark.parametrize("address", ["s3://b/x", ' "gs://b/x"', "hf://lab/net", "git+ssh://b/x", Path("s3://b/x")])
def test_no_call_takes_an_address_for_a_folder(tmp_path, monkeypatch, capsys, address):
    monkeypatch.chdir(tmp_path)
    for write in (sw.plan(torch.nn.Linear(2, 2), sw.Recipe()).save, sw.Recipe().save, sw.RunWriter):
        with pytest.raises(sw.Error, match="an address"):
            write(address)
    assert cli.main(["lab", "--folder", str(address)]) == 1
    assert "an address" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_scratch_folder_goes_with_its_owner_or_with_the_next_one_after_a_kill(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    alive, killed = Scratch(), Scratch()
    killed._lock.release()
    (killed.folder / ".lock").touch()
    for each in (alive, killed):
        os.utime(each.folder, (0, 0))
    Scratch()
    assert list(tmp_path.iterdir()) == [alive.folder]
