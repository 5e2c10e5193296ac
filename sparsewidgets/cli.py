"""The `sparsewidgets` command. Heavy libraries are imported by the subcommand that needs them."""

import argparse
import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from decimal import Decimal, InvalidOperation
from importlib.util import find_spec
from pathlib import Path

from . import __version__, course
from .errors import Error, counted
from .paths import check_free, local_path, replacing, typed_path, unquote
from .workers import connect

_FLAGS = "text|labels|classes|kind|encoding|limit|length|device"
_MODEL_HELP = "a checkpoint file or folder, or a Hugging Face Hub id"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("sparsewidgets", description="Make neural networks sparse and low-precision.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    lab = commands.add_parser(
        "lab", help="copy the course and open JupyterLab", epilog="Anything after -- goes to jupyter lab."
    )
    lab.add_argument("model", nargs="?", help=_MODEL_HELP)
    lab.add_argument("--data", metavar="PATH", help="examples for the model: a text file, a table or a folder")
    lab.add_argument("--folder", default="sparsewidgets-course", help="where the course goes (default: %(default)s)")
    handout = commands.add_parser("student-copy", help="copy the course without its solutions and outputs")
    handout.add_argument("folder", help="a new or empty folder")
    handout.add_argument("--course", metavar="FOLDER", help="your own version of the course (default: the shipped one)")
    summary = commands.add_parser("summary", help="print a model's layer table")
    summary.add_argument("model", help=_MODEL_HELP)
    summary.add_argument("--revision", help="a branch, tag or commit on the Hub")
    summary.add_argument("--subfolder", help="the folder with the weights, inside the repository or folder")
    summary.add_argument("--variant", help="which weights to read, such as fp16 for model.fp16.safetensors")
    summary.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler, whose workers then read the weights")
    compress = commands.add_parser("compress", help="find and export the smallest or fastest model within a bound")
    compress.add_argument("model", help=_MODEL_HELP)
    compress.add_argument("--data", required=True, metavar="PATH", help="examples: a text file, a table or a folder")
    limits = compress.add_mutually_exclusive_group()
    limits.add_argument(
        "--within", type=_figure, metavar="SHARE", help="how much worse than the dense model it may be (default: 1%%)"
    )
    limits.add_argument("--bound", type=_figure, help="or the worst metric to accept, such as 0.9 or 90%%")
    compress.add_argument("--out", required=True, metavar="FOLDER", help="where the export and its report go")
    compress.add_argument(
        "--goal", choices=["size", "speed"], help="(default: speed, but size with --bound and for a model that writes)"
    )
    compress.add_argument("--minutes", type=float, default=3, help="how long it may take (default: %(default)s)")
    compress.add_argument("--test", metavar="PATH", help="examples to measure on (default: a fifth of --data)")
    compress.add_argument(
        "--text", action="append", metavar="COLUMN", help="a table's column of texts; twice for pairs"
    )
    compress.add_argument(
        "--labels", action="append", metavar="COLUMN", help="a table's column of labels; once for each"
    )
    compress.add_argument(
        "--classes", type=_classes, metavar="JSON", help='each label\'s class, as in \'{"4": "positive"}\''
    )
    compress.add_argument("--kind", help="the kind of task, such as classifier (default: the model says)")
    compress.add_argument("--encoding", help="that of the text files, such as cp1252 (default: it is detected)")
    compress.add_argument("--limit", type=int, metavar="COUNT", help="the most examples to calibrate and distill on")
    compress.add_argument("--length", type=int, metavar="TOKENS", help="the most tokens in an example")
    compress.add_argument(
        "--format",
        dest="formats",
        action="append",
        metavar="FORMAT",
        help="safetensors, compact, onnx or gguf; once for each to consider (default: all that suit the model)",
    )
    compress.add_argument("--formats", action="extend", nargs="+", metavar="FORMAT", help="several of those at once")
    compress.add_argument("--device", help="such as cpu or cuda:1 (default: a CUDA GPU, if the model fits on one)")
    compress.add_argument("--overwrite", action="store_true", help="write to a folder that is not empty")

    words = list(sys.argv[1:] if arguments is None else arguments)
    end = words.index("--") if "--" in words and words[0] == "lab" else len(words)
    options = parser.parse_args(words[:end])
    try:
        if options.command == "lab":
            return _open_lab(options.model, options.data, local_path(options.folder), words[end + 1 :])
        {"compress": _compress, "summary": _print_summary, "student-copy": _student_copy}[options.command](options)
    except Error as error:
        print(f"sparsewidgets: {_in_flags(str(error))}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as with `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    return 0


def _figure(text: str) -> float:
    try:
        return float(Decimal(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1))
    except InvalidOperation:
        raise argparse.ArgumentTypeError(f"{text!r} is no number. Give one such as 0.885, 88.5% or 1%.") from None


def _classes(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError(f"""{text!r:.80} is no JSON, such as '{{"4": "positive"}}'.""") from None


def _in_flags(message: str) -> str:
    message = re.sub(r"\boverwrite=True", "--overwrite", message)
    message = re.sub(rf"\b({_FLAGS})=(?=[\"'{{\[\d])", r"--\1 ", message)
    return re.sub(rf"\b({_FLAGS})=(?!False)", r"--\1", message)


def _compress(options: argparse.Namespace) -> None:
    out = local_path(options.out)
    if out.is_file():
        raise Error(f"{out} is a file. Name a folder for --out.")
    check_free(out, overwrite=options.overwrite)  # before minutes are spent
    from .search.compress import compress
    from .tasks.description import Examples

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    labels = options.labels[0] if len(options.labels or ()) == 1 else options.labels
    choices = {
        name: getattr(options, name) for name in ("test", "text", "classes", "kind", "encoding", "limit", "length")
    }
    data = Examples(options.data, labels=labels, **choices)
    requirements = {
        name: getattr(options, name) for name in ("within", "bound", "goal", "minutes", "formats", "device")
    }
    best = compress(options.model, data=data, **requirements)
    print(f"\n{best!r}", flush=True)
    best.save(out, overwrite=options.overwrite)
    print(f"Saved in {out}. Its model card says how to load it.", flush=True)
    print(f"The report is {best.report(out / 'report.html', overwrite=options.overwrite)}.")


def _print_summary(options: argparse.Namespace) -> None:
    from .analysis.summary import summary
    from .checkpoints.loading import load

    with nullcontext() if options.scheduler is None else connect(options.scheduler) as client:
        choices = {name: getattr(options, name) for name in ("revision", "subfolder", "variant")}
        found = summary(load(options.model, executor=client, **choices))
    table = found.layers[["type", "shape", "dtype", "parameters", "zeros", "min", "max", "mean", "std"]].copy()
    table["shape"] = ["x".join(map(str, shape)) for shape in table["shape"]]
    text = f"{table.to_string(float_format='{:.3g}'.format, index_names=False)}\n\n{found!r}"
    # Names come from the file, and must not steer the terminal.
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)


def _student_copy(options: argparse.Namespace) -> None:
    source = course.shipped() if options.course is None else Path(_existing(options.course))
    count = course.student_copy(source, folder := local_path(options.folder))
    print(f"Wrote {counted(count, 'notebook')} to {folder}, without solutions and outputs.")


def _open_lab(model: str | None, data: str | None, folder: Path, flags: list[str]) -> int:
    if find_spec("jupyterlab") is None:
        raise Error("JupyterLab is not installed. Run: pip install jupyterlab")
    if data is not None and model is None:
        raise Error("--data needs a model, as in: sparsewidgets lab distilbert/distilgpt2 --data notes.txt")
    source, examples = None if model is None else _source(model), None if data is None else _existing(data)
    course.copy(folder)
    course.trust()
    notebook = folder / "00-quick-start.ipynb" if source is None else model_notebook(folder, source, examples)
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [sys.executable, "-m", "jupyterlab", *as_root, f"--ServerApp.root_dir={folder.absolute()}", *flags]
    command.append(str(notebook.absolute()))
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that Ctrl+C and kill reach the server itself
    return subprocess.call(command)


def _source(model: str) -> str:
    try:
        return _existing(model)
    except Error:
        from .checkpoints.hub import looks_like_id

        if not looks_like_id(unquote(model)):
            raise
    return unquote(model)


def _existing(typed: str) -> str:
    """As the notebook will need it, whose working directory is the course's folder."""
    path = typed_path(typed).absolute()
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise Error(f"There is no file or folder {str(path)!r}.")
    return str(path)


def model_notebook(folder: Path, source: str, data: str | None = None) -> Path:
    """A notebook that opens the model. One made for the same model and data is opened again, with any edits."""
    stem = "explore-" + re.sub(r"[^\w.-]+", "-", Path(source).name)[:60]
    number = 1
    while (path := folder / (f"{stem}.ipynb" if number == 1 else f"{stem}-{number}.ipynb")).exists():
        with suppress(OSError, ValueError, LookupError, TypeError):
            made_for = json.loads(path.read_bytes())["metadata"]
            if (made_for["sparsewidgets_model"], made_for.get("sparsewidgets_data")) == (source, data):
                return path
        number += 1
    arguments = repr(source) + ("" if data is None else f", data={data!r}")
    code = f"import sparsewidgets as sw\n\nview = sw.Explorer({arguments})\nview"
    cells = [
        {"cell_type": "markdown", "id": "title", "metadata": {}, "source": "Run the cell below with Shift+Enter."},
        {"cell_type": "code", "id": "open", "metadata": {}, "source": code, "outputs": [], "execution_count": None},
    ]
    kernel = {"name": "python3", "display_name": "Python 3"}
    metadata = {"kernelspec": kernel, "sparsewidgets_model": source, "sparsewidgets_data": data}
    with replacing(path, overwrite=False) as draft:
        content = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        draft.write_text(json.dumps(content, indent=1), "utf-8")
    return path
