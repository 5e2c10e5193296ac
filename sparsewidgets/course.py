"""Copies of the course: as it is shipped, or for students, without solutions and outputs."""

import json
import os
import re
from pathlib import Path

from .errors import Error
from .paths import replacing

_SOLUTION = re.compile(r"<details>\s*<summary>\s*Solution\s*</summary>.*?(</details>|\Z)", re.DOTALL)


def shipped() -> Path:
    package = Path(__file__).parent
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"


def trust() -> None:
    """In a notebook with stored outputs that it does not trust, Jupyter shows a widget's picture after a reload."""
    import nbformat
    from nbformat.sign import NotebookNotary

    notary = NotebookNotary()
    # The signatures are of the lessons as they are shipped, and never of a file in the user's folder.
    for file in shipped().glob("*.ipynb"):
        notary.sign(nbformat.read(file, as_version=4))
    notary.store.close()


def copy(folder: Path) -> None:
    """Adds the files that are missing. One that is there may hold a student's work, and is left alone."""
    for name, file in _files(shipped()).items():
        if not os.path.lexists(folder / name):
            with replacing(folder / name, overwrite=False) as draft:
                draft.write_bytes(file.read_bytes())


def student_copy(course: Path, folder: Path) -> int:
    """Returns the number of notebooks. All are read before any is written."""
    if folder.is_file() or (folder.exists() and any(folder.iterdir())):
        raise Error(f"{folder} already exists, and may hold a student's work. Name a new or empty folder.")
    files = _files(course)
    lessons = {name: _for_students(file) for name, file in files.items() if file.suffix == ".ipynb"}
    if not lessons:
        raise Error(f"There is no notebook in {course}.")
    for name, file in files.items():
        with replacing(folder / name, overwrite=False) as draft:
            draft.write_bytes(lessons.get(name) or file.read_bytes())
    return len(lessons)


def _files(course: Path) -> dict[Path, Path]:
    found = {file.relative_to(course): file for file in sorted(course.rglob("*")) if file.is_file()}
    hidden = ".", "__pycache__"
    return {name: file for name, file in found.items() if not any(part.startswith(hidden) for part in name.parts)}


def _for_students(file: Path) -> bytes:
    try:
        notebook, cells = json.loads(file.read_bytes()), []
        notebook["metadata"].pop("widgets", None)
        for cell in notebook["cells"]:
            if cell["cell_type"] == "code":
                cell |= {"outputs": [], "execution_count": None}
            else:
                cell["source"] = _SOLUTION.sub("", "".join(cell["source"])).strip()
            if cell["source"] or cell["cell_type"] == "code":
                cells.append(cell)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise Error(f"{file} cannot be read as a notebook: {error}") from error
    return json.dumps(notebook | {"cells": cells}, indent=1).encode()
