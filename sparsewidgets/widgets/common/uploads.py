"""Files that arrive from the browser in chunks. js/shared/upload.ts is the other end."""

import re
import shutil
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from ... import checks
from ...checkpoints.folders import choose_file, numbered_shards
from ...checkpoints.loading import Device, load
from ...errors import Error
from ...model.model import Model

MAX_BYTES = 2 * 10**9
MAX_FILES = 100


class Upload:
    """One checkpoint, perhaps with its config and shards. They stay on disk for as long as their model is in use."""

    def __init__(self, id: Any, files: list[dict[str, Any]]) -> None:
        self.id = id
        self._sizes = {_checked_name(file["name"]): checks.whole("size", file["size"]) for file in files}
        self._left = dict(self._sizes)
        total = sum(self._sizes.values())
        if not 0 < len(self._sizes) == len(files) <= MAX_FILES:
            raise Error(f"Upload from 1 to {MAX_FILES} files, each with a name of its own.")
        if total > MAX_BYTES:
            raise Error(
                f"That is {total / 1e9:,.2f} GB, and the limit for an upload is {MAX_BYTES / 1e9:g} GB. "
                "Copy it to where the kernel runs, and open it by its path."
            )
        if total > (free := shutil.disk_usage(tempfile.gettempdir()).free):
            raise Error(
                f"That is {total / 1e6:,.0f} MB, and the kernel's temporary folder has {free / 1e6:,.0f} MB free."
            )
        self.folder = Path(tempfile.mkdtemp(prefix="sparsewidgets-"))
        self.discard = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        for name in self._sizes:
            (self.folder / name).touch()

    @property
    def complete(self) -> bool:
        return not any(self._left.values())

    def add(self, name: str, offset: int, chunk: memoryview) -> None:
        left = self._left.get(name, 0)
        if not 0 < chunk.nbytes <= left or offset != self._sizes[name] - left:
            raise Error(f"A part of {name!r} was lost on the way. Upload it again.")
        with (self.folder / name).open("ab") as file:
            file.write(chunk)
        self._left[name] -= chunk.nbytes

    def model(self, device: Device) -> Model:
        names = list(self._sizes)
        name = names[0] if len(names) == 1 else choose_file("The upload", names)
        try:
            model = load(self.folder if len(numbered_shards(name)) > 1 else self.folder / name, device=device)
        except Error as error:
            text = re.sub(re.escape(str(self.folder)) + r"[/\\]", "", str(error))
            raise Error(text.replace(str(self.folder), "The upload")) from error
        return replace(model, name=name, reopen=lambda: self.model(device))


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or name in ("", ".", "..") or re.search(r"[/\\:\0]", name) or len(name.encode()) > 255:
        raise Error(f"{name!r:.80} cannot be a file's name here. Rename the file.")
    return name
