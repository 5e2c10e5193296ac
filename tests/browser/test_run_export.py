"""The export control, on the ScalerLab."""

import shlex
import shutil
import sysconfig

import pytest
from playwright.sync_api import expect

import sparsewidgets as sw

ENDLESS = """
import time
from sparsewidgets import progress

def write(run):
    run.add_scalar("x", 7)
    while True:
        progress.report("Working", 0.5)
        time.sleep(0.01)

view._exporter._contents = lambda state: write
"""


@pytest.fixture
def form(notebook):
    widget = notebook.show("view = sw.ScalerLab(); view")
    widget.get_by_role("button", name="TensorBoard…").press("Enter")
    expect(widget.get_by_label("Log folder")).to_be_focused()
    return widget


def test_export_shows_a_command_to_copy(lab, notebook, form):
    folder = lab.folder.resolve() / "it's <b>mine"
    form.get_by_label("Log folder").fill(folder.name)
    form.get_by_label("Run name").fill("first")
    form.get_by_label("Run name").press("Enter")
    expect(form.get_by_role("group", name="Export to TensorBoard").get_by_role("status")).to_contain_text("“first”")
    form.get_by_role("group", name="Export to TensorBoard").get_by_role("button", name="Copy").click()
    copied = notebook.page.evaluate("navigator.clipboard.readText()")
    assert shlex.split(copied) == [
        shutil.which("tensorboard", path=sysconfig.get_path("scripts")),
        "--logdir",
        str(folder),
    ]

    form.get_by_role("button", name="Write run").dblclick()
    expect(form.get_by_role("group", name="Export to TensorBoard").get_by_role("status")).to_contain_text("“first-2”")
    assert notebook.value(f"view.wait() or view.to_tensorboard({str(folder)!r}, 'python')") == copied
    assert sw.read_runs(folder).scalars["run"].unique().tolist() == ["first", "first-2", "python"]

    form.get_by_label("Run name").press("Escape")
    expect(form.get_by_label("Run name")).to_be_hidden()
    expect(form.get_by_role("button", name="TensorBoard…")).to_be_focused()


def test_a_refused_or_cancelled_export_leaves_no_run(lab, notebook, form):
    form.get_by_label("Run name").fill("../out")
    form.get_by_role("button", name="Write run").click()
    expect(form.get_by_role("alert")).to_contain_text("inside the log folder")

    notebook.run(ENDLESS)
    form.get_by_label("Run name").fill("half")
    form.get_by_role("button", name="Write run").click()
    expect(form.get_by_text("Working…")).to_be_visible()
    assert (lab.folder / "runs/half").exists()
    form.get_by_role("button", name="Cancel").click()
    expect(form.get_by_text("Working…")).to_be_hidden()
    assert not (lab.folder / "runs/half").exists()
    expect(form.get_by_role("group", name="Command")).to_be_hidden()
