"""Putting several files into a folder as one step, which a kill cannot leave half done.

The folder itself stays, and so do its other files: it may be a mount point, or someone's working directory.

Each file first becomes a link through `draft/current`, which leads to the old files. One rename turns `current` to the
new files, and then each link is replaced by the file that it leads to. Where there are no links, as on FAT or on most
Windows machines, the files are moved one by one, and `draft/moving` marks the folder as incomplete until all stand.
"""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import Error

NEW, OLD = "new", "old"
_CURRENT, _LINKED = "current", "linked"  # the link that turns, and the second names of the old files
_LINKING, _MOVING, _ARRIVING = "linking", "moving", "arriving"  # lists of names


def swap(draft: Path, names: Sequence[str]) -> None:
    """Give these files of the draft's folder the content of `draft/new`, or remove those that it lacks.

    Without links, the first name leaves first and comes back last. Call `settle` afterwards, also after an error.
    """
    folder = draft.parent
    names = [name for name in names if os.path.lexists(folder / name) or (draft / NEW / name).exists()]
    for name in names:
        _check_place(folder, name)
    try:
        _link_old_files(draft, names)
    except OSError:
        _move(draft, names)
        return
    _note(draft / _LINKING, names)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _point(folder / name, _through_current(draft, name), draft)
    _point(draft / _CURRENT, Path(NEW), draft, is_folder=True)


def settle(draft: Path) -> None:
    """Leave the folder with plain files, all old or all new, however far `swap` or an earlier `settle` came."""
    folder = draft.parent
    linked = _noted(draft / _LINKING)
    for name in linked:
        if (folder / name).is_symlink() and (folder / name).readlink() == _through_current(draft, name):
            if (draft / _CURRENT / name).exists():
                (draft / _CURRENT / name).replace(folder / name)
            else:
                (folder / name).unlink()
    if moved := _noted(draft / _MOVING):
        _move_back(draft, moved)
    for name in (*linked, *moved):
        _remove_empty_parents(folder, name)
    (draft / _LINKING).unlink(missing_ok=True)


def is_half_moved(draft: Path) -> bool:
    return (draft / _MOVING).exists()


def _check_place(folder: Path, name: str) -> None:
    if (folder / name).is_dir():
        raise Error(f"{folder / name} is a folder, so no file is written in its place.")
    for parent in (folder / each for each in Path(name).parents[:-1]):
        if parent.is_symlink() or parent.is_file():
            raise Error(f"{parent} is a link or a file, so nothing is written into it. Choose another folder.")


def _link_old_files(draft: Path, names: Sequence[str]) -> None:
    """Raises OSError where the file system has no links. The folder is not touched."""
    (draft / _LINKED).mkdir()
    (draft / _CURRENT).symlink_to(_LINKED, target_is_directory=True)
    _point(draft / _CURRENT, Path(_LINKED), draft, is_folder=True)  # not every system can replace a link
    for name in names:
        file, kept = draft.parent / name, draft / _LINKED / name
        kept.parent.mkdir(parents=True, exist_ok=True)
        if file.is_symlink():
            kept.symlink_to(os.path.realpath(file))
        elif file.exists():
            kept.hardlink_to(file)


def _through_current(draft: Path, name: str) -> Path:
    return Path(os.path.relpath(draft / _CURRENT / name, (draft.parent / name).parent))


def _point(link: Path, destination: Path, draft: Path, *, is_folder: bool = False) -> None:
    (draft / "link").symlink_to(destination, target_is_directory=is_folder)
    (draft / "link").replace(link)


def _move(draft: Path, names: Sequence[str]) -> None:
    folder = draft.parent
    arriving = [name for name in names if (draft / NEW / name).exists()]
    _note(draft / _ARRIVING, arriving)
    _note(draft / _MOVING, names)
    for name in names:
        _move_if_there(folder / name, draft / OLD / name)
    for name in reversed(arriving):
        _move_if_there(draft / NEW / name, folder / name)
    (draft / _MOVING).unlink()
    for name in names:
        _remove_empty_parents(folder, name)


def _move_back(draft: Path, names: Sequence[str]) -> None:
    for name in _noted(draft / _ARRIVING):
        if not (draft / NEW / name).exists():
            _move_if_there(draft.parent / name, draft / NEW / name)
    for name in reversed(names):
        _move_if_there(draft / OLD / name, draft.parent / name)
    (draft / _MOVING).unlink()


def _move_if_there(file: Path, place: Path) -> None:
    if os.path.lexists(file):
        place.parent.mkdir(parents=True, exist_ok=True)
        file.rename(place)


def _remove_empty_parents(folder: Path, name: str) -> None:
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _note(file: Path, names: Sequence[str]) -> None:
    file.with_suffix(".part").write_text(json.dumps(names), "utf-8")
    file.with_suffix(".part").replace(file)


def _noted(file: Path) -> list[str]:
    """A draft may come with a downloaded folder, so its names are not followed out of that folder."""
    try:
        names = [str(name) for name in json.loads(file.read_bytes())]
    except (FileNotFoundError, ValueError, TypeError):
        return []
    draft = file.parent
    bases = draft.parent, draft / OLD, draft / NEW, draft / _CURRENT
    return [name for name in names if all((base / name).parent.resolve().is_relative_to(bases[0]) for base in bases)]
