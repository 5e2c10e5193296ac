"""Run notebooks from top to bottom and store their outputs, ready to be committed and compared by nbval.

python scripts/refresh_notebooks.py                 the whole course
python scripts/refresh_notebooks.py mine.ipynb ...  these notebooks, or those in these folders
"""

import argparse
import os
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError

COURSE = Path(__file__).resolve().parent.parent / "notebooks"
MAX_BYTES = 500_000
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Refused(Exception):
    """The notebook on disk was left as it was."""


def refresh(path: Path) -> None:
    try:
        before = path.read_text(encoding="utf-8")
        notebook = nbformat.reads(before, as_version=4)
    except (OSError, ValueError, AttributeError, nbformat.ValidationError) as error:
        raise Refused(f"It cannot be read as a notebook: {error}") from error
    try:
        NotebookClient(
            notebook,
            kernel_name="python3",
            resources={"metadata": {"path": str(path.parent)}},
            store_widget_state=False,
            record_timing=False,
            coalesce_streams=True,
        ).execute()
    except (CellExecutionError, DeadKernelError) as error:
        raise Refused(str(error)) from error
    tidy(notebook)
    text = nbformat.writes(notebook) + "\n"
    if (size := len(text.encode())) >= MAX_BYTES:
        raise Refused(f"It would take {size:,} bytes, and the limit is {MAX_BYTES:,}. Show fewer or smaller pictures.")
    if path.read_text(encoding="utf-8") != before:
        raise Refused("It was edited while it ran. Refresh it again.")
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_text(text, encoding="utf-8", newline="\n")
    temporary.replace(path)


def tidy(notebook: nbformat.NotebookNode) -> None:
    """Drop widget state and the views that point into it, so that every viewer shows the widgets' pictures."""
    notebook.metadata.pop("widgets", None)
    notebook.metadata["language_info"] = {"name": "python"}
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            output.get("data", {}).pop(WIDGET_VIEW, None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, default=[COURSE], help="notebooks, or folders of them")
    given = parser.parse_args().paths
    paths = [path for each in given for path in (sorted(each.glob("*.ipynb")) if each.is_dir() else [each])]
    if not paths:
        parser.error(f"There is no notebook in {', '.join(map(str, given))}.")
    failed = False
    for path in paths:
        began = time.monotonic()
        try:
            refresh(path)
        except Refused as reason:
            failed = True
            print(f"{path.name} was not changed. {reason}", file=sys.stderr)
        else:
            print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size / 1000:.0f} kB", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
