"""What Sphinx reads: the pages and the notebooks at their places in the repository, so that their links hold."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import sparsewidgets as sw

ROOT = Path(__file__).parents[2]
_FRAME = '<iframe class="live-widget" title="{title}" src="{path}#framed"></iframe>'
_HAS_A_PAGE = re.compile(r"sw\.(Explorer|ScalerLab)\(")
_ON_THIS_SITE = (
    "```{note}\nThe sliders of the Explorer and the ScalerLab work on this page. Their menus, the buttons that need "
    "Python, and the exercises work in [the notebook](../docs/course.md).\n```"
)
# It runs in the lesson's kernel, before the first cell.
_SHOW_AS_PAGES = """
def _show_as_pages(folder, stem, frame):
    import itertools, sparsewidgets as sw
    numbers, formatter = itertools.count(1), get_ipython().display_formatter.mimebundle_formatter

    def page(widget):
        widget.wait()
        file = widget.save_html(f"{folder}/{stem}-{next(numbers)}.html")
        return {"text/html": frame.format(title=type(widget).__name__, path=f"../live/{file.name}")}

    for kind in (sw.Explorer, sw.ScalerLab):
        formatter.for_type(kind, page)
"""


def gather(source: Path, pages: Path, live: list[int] | None) -> None:
    """The widgets' pages go to `pages`, which is the site's folder `live`."""
    shutil.copytree(ROOT / "docs", source / "docs")
    shutil.copytree(ROOT / "notebooks", source / "notebooks", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.copy(ROOT / "CHANGELOG.md", source)
    for page in (source / "docs").glob("*.md"):  # the README is the site's index
        page.write_text(page.read_text("utf-8").replace("](../README.md", "](../index.md"), "utf-8")
    pages.mkdir(parents=True)
    lessons = sorted((source / "notebooks").glob("*.ipynb"))
    for lesson in lessons:
        if live is None or int(lesson.name[:2]) in live:
            _bring_to_life(lesson, pages)
    readme = (ROOT / "README.md").read_text("utf-8")
    (source / "index.md").write_text(_with_widgets(readme, pages) + _navigation(readme), "utf-8")
    _add_children(source / "docs/course.md", [f"../notebooks/{each.name}" for each in lessons])
    benchmarks = sorted(each.name for each in (source / "docs/benchmarks").glob("*.md") if each.stem != "README")
    _add_children(source / "docs/benchmarks/README.md", benchmarks)


def _bring_to_life(path: Path, pages: Path) -> None:
    notebook = nbformat.read(path, 4)
    code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
    if notebook.metadata.get("needs_network") or not _HAS_A_PAGE.search(code):
        return
    call = f"_show_as_pages({str(pages)!r}, {path.stem!r}, {_FRAME!r})"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(_SHOW_AS_PAGES + call))
    where = {"metadata": {"path": str(path.parent)}}
    NotebookClient(notebook, kernel_name="python3", resources=where, store_widget_state=False).execute()
    del notebook.cells[0]
    notebook.cells.insert(1, nbformat.v4.new_markdown_cell(_ON_THIS_SITE))
    nbformat.write(notebook, path)


def _with_widgets(readme: str, pages: Path) -> str:
    """They stand before the README's animation."""
    frames = []
    for widget in (sw.Explorer(), sw.ScalerLab("spike")):
        with closing(widget):
            widget.wait()
            name = type(widget).__name__
            frames.append(_FRAME.format(title=name, path=f"live/{widget.save_html(pages / f'{name}.html').name}"))
    before, after = readme.split("<img", 1)
    explorer = "This is the Explorer, on a small CNN that reads digits. Drag **Sparsity**."
    scaler = "This is the ScalerLab. Press **Next event** to see what a loss scaler does about an overflow."
    return "\n\n".join([before, explorer, frames[0], scaler, frames[1], f"<img{after}"])


def _navigation(readme: str) -> str:
    """The README's guides, and the rows of its table of the manual."""
    sections = {"Guides": list(dict.fromkeys(re.findall(r"\((docs/(?:guides/.+?|which-method)\.md)", readme)))}
    for row in readme.partition("## Manual")[2].splitlines():
        if links := re.findall(r"\]\(([^)#]+\.md)\)", row):
            sections[row.split("|")[1].strip()] = links
    return "".join(_toctree(pages, f":caption: {caption}\n") for caption, pages in sections.items())


def _add_children(page: Path, children: list[str]) -> None:
    page.write_text(page.read_text("utf-8") + _toctree(children), "utf-8")


def _toctree(pages: list[str], options: str = "") -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", options, *pages, "```", ""])
