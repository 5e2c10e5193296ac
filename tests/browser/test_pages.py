"""Saved pages, opened from a file in a browser that is offline."""

from contextlib import closing, contextmanager

import torch
from playwright.sync_api import expect
from torch import nn

import sparsewidgets as sw

from .explorer import drag, drawn_signs, expect_kept, figure, named, point, type_into

HOSTILE = "</script><img src=x onerror=alert(1)>"


@contextmanager
def opened(lab, file):
    """A script error, a blocked resource or a request for anything else fails the test."""
    with closing(lab.browser.new_context(offline=True, viewport={"width": 1000, "height": 1300})) as context:
        page, troubles = context.new_page(), []
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and troubles.append(request.url))
        page.goto(file.as_uri())
        yield page.locator(".sw")
        assert troubles == []


def visible_buttons(widget):
    return {each.inner_text() for each in widget.locator("button.sw-button:visible").all()}


def test_the_sliders_and_the_masks_are_exact_without_a_kernel(lab, tmp_path):
    torch.manual_seed(0)
    module = nn.ModuleDict({HOSTILE: nn.Linear(12, 8), "second": nn.Linear(16, 6)})
    with closing(sw.Explorer(module, recipe=sw.Recipe(0.5, allocation="global"))) as view:
        file, plan = view.save_html(tmp_path / "page.html"), view.plan
    with opened(lab, file) as widget:
        expect_kept(widget, plan.parameters_kept)
        bar = named(widget, "slider", "Sparsity")
        drag(widget.page, point(bar), point(bar, 0.8))
        moved = plan.at(float(named(widget, "spinbutton", "Sparsity").input_value()) / 100)
        assert moved.recipe.sparsity > 0.7
        expect_kept(widget, moved.parameters_kept)
        named(widget, "button", "second.weight").click()
        expect(named(widget, "note", "Mask details")).to_contain_text("6 × 16")
        assert drawn_signs(widget, 6, 16) == (moved.mask("second.weight") * module.second.weight.sign()).tolist()
        expect(named(widget, "button", f"{HOSTILE}.weight")).to_be_visible()

        type_into(widget, "Step", 100)
        expect(figure(widget, "Sparsity")).to_have_text("0.0%")
        named(widget, "button", "Play").click()
        expect(figure(widget, "Sparsity")).not_to_have_text("0.0%")
        assert visible_buttons(widget) <= {"Play", "Pause", "Copy", "+", "−", "Weights", "Whole layer"}
        expect(widget.get_by_role("alert")).to_have_count(0)


def test_share_writes_a_narrowed_model_with_its_shape_and_results(lab, notebook):
    widget = notebook.show("view = sw.Explorer(recipe=sw.Recipe(0.4, pattern='structured')); view")
    named(widget, "button", "Share…").click()
    expect(named(widget, "note", "Before you share")).to_contain_text("some of the model's weights")
    named(widget, "button", "Write page").dblclick()
    expect(figure(widget, "Page")).to_contain_text("explorer.html")
    expect(widget.get_by_role("alert")).to_have_count(0)
    kept, accuracy = notebook.value("[(at := view.plan.at(0.9)).parameters_kept, at.measure(sw.demo.accuracy)]")
    with opened(lab, lab.folder / "explorer.html") as widget:
        expect(named(widget, "table", "Shape")).to_contain_text("% kept")
        named(widget, "tab", "Results").click()
        named(widget, "button", "structured 90%, repaired").click()
        expect_kept(widget, kept)
        expect(figure(widget, "Test accuracy")).to_have_text(f"{accuracy:.1%}")


def test_the_scaler_steps_through_its_run(lab, tmp_path):
    with closing(sw.ScalerLab("spike")) as scaler:
        file, history = scaler.save_html(tmp_path / "page.html"), scaler.history
    with opened(lab, file) as widget:
        named(widget, "button", "Step").click()
        expect(widget.locator(".sw-position")).to_have_text(f"1 of {len(history) - 1}")
        first = int(history["overflow"].to_numpy().argmax())
        named(widget, "slider", "Step").fill(str(first))
        expect(widget).to_contain_text("skipped")
        assert visible_buttons(widget) == {"◀ Back", "Step ▶", "Play", "Next event", "Reset", "Copy"}
