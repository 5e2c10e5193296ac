import pytest
from playwright.sync_api import expect

from .explorer import drag, expect_kept, figure, named, point

# A small model counts as large, and its layers are not read in the background until `reading` is set.
HELD = """
import contextlib, threading
from unittest import mock
from sparsewidgets import progress
from sparsewidgets.model import limits
from sparsewidgets.pruning import ranking
from sparsewidgets.widgets.inspector import scene

def held(function):
    def call(layer):
        while layer.name != "0.weight" and not reading.wait(0.01):
            progress.check()
        return function(layer)
    return call

reading, patches = threading.Event(), contextlib.ExitStack()
patches.enter_context(mock.patch.object(limits, "MAX_READ_AT_ONCE", 1000))
patches.enter_context(mock.patch.object(ranking, "census", held(ranking.census)))
patches.enter_context(mock.patch.object(scene, "layer_profile", held(scene.layer_profile)))
model = torch.nn.Sequential(torch.nn.Linear(60, 40), torch.nn.Linear(900, 400))
"""


@pytest.fixture
def large(notebook):
    notebook.run(HELD)
    yield notebook
    notebook.run("reading.set(); view.close(); patches.close()")


def test_the_explorer_follows_a_drag_on_a_sample_and_is_made_exact_after_cancel(large):
    widget = large.show("view = sw.Explorer(model, recipe=sw.Recipe(0.5, allocation='global')); view")
    note, slider = named(widget, "note", "Not exact yet"), named(widget, "slider", "Sparsity")
    expect(note).to_be_visible()
    named(widget, "button", "Cancel").click()
    drag(large.page, point(slider), point(slider, 0.8))
    large.wait_until("view.sparsity > 0.7")
    for name in ("Parameters kept", "File size", "Bitmask", "CSR"):
        expect(figure(widget, name)).to_contain_text("≈")
    large.run("reading.set()")
    named(widget, "button", "Make exact").dblclick()
    expect(note).to_be_hidden()
    expect_kept(widget, large.value("view.plan.parameters_kept"))


def test_the_inspector_counts_the_parameters_before_it_has_read_them(large):
    widget = large.show("view = sw.Inspector(model); view")
    note = named(widget, "note", "Not exact yet")
    expect(note).to_be_visible()
    expect(widget).to_contain_text("362,840")
    large.run("reading.set()")
    expect(note).to_be_hidden()
