"""Where a run goes, and the command that opens it."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import paths
from ..errors import Error
from ..paths import PathLike


def local_path(path: PathLike) -> Path:
    """Absolute, so that it stays the same when the working directory changes."""
    return paths.local_path(path).absolute()


def claim_run(log_dir: Path, name: str | None) -> Path:
    """A new, empty folder for a run. A name that is taken gets a number: "name-2"."""
    wanted = log_dir.joinpath(*_parts(time.strftime("%Y-%m-%d_%H-%M-%S") if name is None else name))
    if not Path(os.path.realpath(wanted.parent)).is_relative_to(os.path.realpath(log_dir)):
        raise Error(f"The run name {name!r} leads out of the log folder through a link. Choose another name.")
    wanted.parent.mkdir(parents=True, exist_ok=True)
    numbers, folder = itertools.count(2), wanted
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = wanted.with_name(f"{wanted.name}-{next(numbers)}")


def folder_name(label: str) -> str:
    """A run name for any label, such as one from a table."""
    return re.sub(r"""[/\\:*?"<>|]""", "-", "".join(filter(str.isprintable, label))).strip(" .")[:60] or "unnamed"


def command(log_dir: Path) -> str:
    """It names the program by its path, because a terminal may not have this environment activated."""
    script = shutil.which("tensorboard", path=sysconfig.get_path("scripts"))
    words = [*([script] if script else [sys.executable, "-m", "tensorboard.main"]), "--logdir", str(log_dir)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _parts(name: Any) -> list[str]:
    if not isinstance(name, str):
        raise Error(f"A run name must be a string, not {name!r:.80}.")
    # Both kinds of slash divide it on every system, so that a name means the same everywhere.
    parts = [part.strip() for part in re.split(r"[/\\]", name)]
    if any(part in ("", ".", "..") for part in parts) or (os.name == "nt" and PureWindowsPath(name).drive):
        raise Error(
            f"A run name must name a folder inside the log folder, such as 'baseline' or 'sweep/1', not {name!r}."
        )
    if not name.isprintable():
        raise Error(f"The run name {name!r} has control characters. Leave them out.")
    return parts
