"""A file or a folder is written as a hidden draft, and takes its name only when it is whole.

A writer holds a lock in its draft, which the system releases if it is killed. That tells the next writer which drafts
are abandoned, and it cleans those up.
"""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import Error
from . import swap
from .typed import local_path

_HIDDEN = ".sparsewidgets-"
_DRAFT = f"{_HIDDEN}draft-"
_LOCK, _TURN = "lock", "turn"
_MAX_WAIT_SECONDS = 60


@contextmanager
def replacing(target: Path, *, overwrite: bool, superseded: Callable[[], Iterable[str]] = tuple) -> Iterator[Path]:
    """A temporary name for a file or a folder, which becomes `target` only when it is whole.

    A folder that is overwritten keeps its other files, except those that `superseded` names. That is called when no
    other writer can change the folder, and should name first the files without which nothing loads the folder.
    """
    target = Path(os.path.realpath(local_path(target)))
    try:
        # A folder's parent may be read-only, or another disk.
        home = target if target.is_dir() else target.parent
        _clean_up(home)
        _refuse_existing(target, overwrite)
        with _draft(home) as draft:
            new = draft / swap.NEW
            yield new
            _wait_for_turn(draft)
            _refuse_existing(target, overwrite)
            if not (new.is_dir() and target.is_dir()):
                new.replace(target)
            elif home == target:
                written = sorted(file.relative_to(new).as_posix() for file in new.rglob("*") if file.is_file())
                swap.swap(draft, list(dict.fromkeys([*superseded(), *written])))
            else:  # another writer has made the folder in the meantime
                with replacing(target, overwrite=overwrite, superseded=superseded) as inside:
                    new.rename(inside)
    except OSError as error:
        raise Error(f"Cannot write {target}: {error.strerror or error}.") from error


def check_free(target: Path, *, overwrite: bool) -> None:
    """Refuse now what `replacing` would refuse, for a caller with long work to do first."""
    with suppress(OSError):  # writing will say what is wrong
        _refuse_existing(target, overwrite)


def _refuse_existing(target: Path, overwrite: bool) -> None:
    # A dangling link is what a killed or running save has not filled yet.
    if not overwrite and (any(map(_counts, target.iterdir())) if target.is_dir() else target.exists()):
        raise Error(f"{target} already exists. Choose another name, or allow it to be overwritten (overwrite=True).")


def _counts(entry: Path) -> bool:
    return not entry.name.startswith(_HIDDEN) and entry.exists()


def check_whole(folder: Path) -> None:
    """Refuse a folder whose files a save has only partly exchanged."""
    if draft := next(filter(swap.is_half_moved, _drafts(folder)), None):
        raise Error(
            f"A save to {folder} was interrupted or is still running, so the folder is incomplete. Save to it again. "
            f"The files that it has lost so far are in {draft / swap.OLD}."
        )


@contextmanager
def _draft(home: Path) -> Iterator[Path]:
    from filelock import FileLock

    home.mkdir(parents=True, exist_ok=True)
    draft = home / f"{_DRAFT}{secrets.token_hex(16)}"
    draft.mkdir()
    lock = FileLock(draft / _LOCK, timeout=0)
    with suppress(OSError, NotImplementedError):  # without locks no draft is taken for abandoned, this one included
        lock.acquire()
    try:
        yield draft
    finally:
        _remove(draft, lock.release)


def _clean_up(home: Path) -> None:
    from filelock import FileLock

    for draft in _drafts(home):
        with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError: the writer is alive
            if _may_await_its_lock(draft):
                continue
            lock = FileLock(draft / _LOCK, timeout=0)
            lock.acquire()
            _remove(draft, lock.release)


def _may_await_its_lock(draft: Path) -> bool:
    """A writer makes its draft and only then locks it, so a new and empty draft is not abandoned for lack of a lock."""
    is_empty = all(entry.name == _LOCK for entry in draft.iterdir())
    return is_empty and time.time() - draft.stat().st_mtime < _MAX_WAIT_SECONDS


def _remove(draft: Path, unlock: Callable[[], None]) -> None:
    """A draft that cannot be settled stays, because it may hold the only copy of a file."""
    try:
        swap.settle(draft)
        shutil.rmtree(draft, ignore_errors=True)
    finally:
        unlock()
    shutil.rmtree(draft, ignore_errors=True)  # Windows keeps a lock's file while it is held


def _wait_for_turn(draft: Path) -> None:
    """A writer goes on only if it sees no other claim after making its own. The turn ends with the draft."""
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while True:
        (draft / _TURN).touch()
        rival = next((each for each in _drafts(draft.parent) if each != draft and (each / _TURN).exists()), None)
        if rival is None:
            return
        (draft / _TURN).unlink()
        if time.monotonic() > deadline:
            raise Error(f"Another save to {draft.parent} has not finished: see {rival}. Choose another folder.")
        _clean_up(draft.parent)
        time.sleep(secrets.randbelow(50) / 1000)  # not `random`, whose state is the user's


def _drafts(home: Path) -> list[Path]:
    return [each for each in home.glob(f"{_DRAFT}*") if each.is_dir() and not each.is_symlink()]
