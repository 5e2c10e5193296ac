"""What is on screen is what is used, though ipywidgets holds trait updates back while a cell runs."""

import re

import pytest
from playwright.sync_api import expect

import sparsewidgets as sw

from .explorer import drag, figure, named, point, type_into


@pytest.fixture
def explorer(notebook):
    widget = notebook.show("view = sw.Explorer(torch.nn.Linear(100, 10)); view")
    notebook.run("view.wait()")
    return widget


def drag_to_90_and_then_30(notebook, widget):
    """Returns the sparsity on screen, which is as near to 30% as the mouse came."""
    slider = named(widget, "slider", "Sparsity")
    drag(notebook.page, point(slider), point(slider, 0.9))
    drag(notebook.page, point(slider, 0.9), point(slider, 0.3))
    shown = round(float(slider.input_value()) / 100, 3)
    assert shown == pytest.approx(0.3, abs=0.02)
    return shown


def test_export_write_run_and_keep_take_what_is_on_screen(lab, notebook, explorer):
    notebook.keep_busy()
    shown = drag_to_90_and_then_30(notebook, explorer)
    named(explorer, "combobox", "Allocation").select_option("lamp")
    named(explorer, "button", "Export…").click()
    named(explorer, "textbox", "Folder").fill("thirty")
    named(explorer, "button", "Save").click()
    named(explorer, "button", "TensorBoard…").click()
    explorer.get_by_label("Log folder").fill("thirty-runs")
    named(explorer, "button", "Write run").click()
    named(explorer, "button", "Keep").click()
    # What comes after the clicks must not reach them.
    type_into(explorer, "Sparsity", 70)
    named(explorer, "combobox", "Allocation").select_option("global")
    assert notebook.interrupt()

    expect(figure(explorer, "Export")).to_contain_text("Saved")
    named(explorer, "button", "magnitude, lamp").wait_for()
    notebook.wait_until("view.wait() or view.recipe == sw.Recipe(0.7, allocation='global')")
    assert sw.Recipe.load(lab.folder / "thirty") == sw.Recipe(shown, allocation="lamp")
    assert int((sw.load(lab.folder / "thirty").layer("weight").read() == 0).sum()) == round(1000 * shown)
    logged = sw.read_runs(lab.folder / "thirty-runs").scalars.set_index("tag")["value"]
    assert logged["plan/sparsity"] == pytest.approx(shown)


def test_a_queued_cell_sees_the_drag_and_has_the_last_word(notebook, explorer):
    notebook.keep_busy()
    shown = drag_to_90_and_then_30(notebook, explorer)
    notebook.queue("seen = view.recipe.sparsity; view.sparsity = 0.6")
    assert notebook.interrupt()
    expect(figure(explorer, "Parameters kept")).to_have_text("410")
    notebook.run("view.wait()")
    assert notebook.value("[seen, view.sparsity]") == [shown, 0.6]
    expect(named(explorer, "slider", "Sparsity")).to_have_value("60")


def test_start_trains_with_the_settings_on_screen(notebook):
    widget = notebook.show("lab = sw.TrainingLab(); lab")
    notebook.keep_busy()
    for name, value in [("Sparsity", 90), ("Steps", 3), ("Sparsity", 30)]:
        type_into(widget, name, value)
    named(widget, "button", "Start").dblclick()
    assert notebook.interrupt()
    notebook.run("lab.wait()")
    assert notebook.value("lab.runs['step'].to_dict()") == {"Gradual 30%": 3}


def test_each_save_has_its_outcome_and_names_its_model(lab, notebook, explorer):
    (lab.folder / "taken").mkdir()
    (lab.folder / "taken/mine.txt").touch()
    notebook.keep_busy()
    named(explorer, "button", "Export…").click()
    for folder, score in [("taken", "magnitude"), ("by-size", "random"), ("by-chance", "magnitude")]:
        named(explorer, "textbox", "Folder").fill(folder)
        named(explorer, "button", "Save").click()
        named(explorer, "combobox", "Score").select_option(score)
    assert notebook.interrupt()
    lines = figure(explorer, "Export").locator("div")
    expect(lines).to_have_text([re.compile(r"50%, magnitude, .*by-size"), re.compile(r"50%, random, .*by-chance")])
    expect(explorer.get_by_role("alert")).to_contain_text("taken already exists")
