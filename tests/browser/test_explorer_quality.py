import re

import pytest
from playwright.sync_api import expect

from .explorer import drag, drawn_signs, expect_kept, figure, named, point, type_into


def kilobytes(size):
    return f"{size / 1000:.{2 if size < 10_000 else 1}f} kB"


@pytest.fixture
def widget(notebook):
    shown = notebook.show("view = sw.Explorer(); view.layer = 'fc2.weight'; view")
    notebook.run("view.wait(); model = sw.demo.model()")
    return shown


@pytest.mark.parametrize(
    ("score", "allocation", "pattern"),
    [("wanda", "measured", "per-output"), ("gradient", "lamp", "2:4"), ("random", "erk", "out-channels")],
)
def test_methods_chosen_on_screen_show_the_cores_figures(notebook, widget, score, allocation, pattern):
    for name, value in {"Score": score, "Allocation": allocation, "Pattern": pattern}.items():
        named(widget, "combobox", name).select_option(value)
    slider = named(widget, "slider", "Sparsity")
    drag(notebook.page, point(slider), point(slider, 0.43))
    method = (score, allocation, pattern)
    notebook.wait_until(
        f"(view.recipe.score, view.recipe.allocation, view.recipe.pattern) == {method} and view.sparsity < 0.5"
    )
    notebook.run("view.wait(); plan = view.plan")
    expect_kept(widget, notebook.value("plan.parameters_kept"))
    expect(figure(widget, "Test accuracy")).to_have_text(
        f"{notebook.value('sw.demo.accuracy(plan.apply(sw.demo.model()))'):.1%}"
    )
    for name, key in {"Bitmask": "bitmask", "CSR": "CSR", "Dense": "dense"}.items():
        expect(figure(widget, name)).to_have_text(f"{notebook.value('plan.bytes')[key] / 1000:.1f} kB")
    expect(figure(widget, "MACs (theoretical)")).to_have_text(f"{notebook.value('plan.macs') / 1000:.1f} k")
    expect(figure(widget, "Dead channels")).to_have_text(str(notebook.value("int(plan.remains().dead_channels.sum())")))
    layer = "fc2"
    if pattern == "out-channels":
        expect(widget.get_by_text("This layer stays dense")).to_be_visible()  # its channels are the classes
        layer = "conv1"
        named(widget, "button", "conv1.weight").click()
        expect(widget.get_by_text("This layer stays dense")).to_be_hidden()
        expect(widget.locator(".sw-outdated")).to_have_count(0)
    signs = notebook.value(f"(plan.mask('{layer}.weight') * model.{layer}.weight.sign()).flatten(1).int().tolist()")
    assert drawn_signs(widget, len(signs), len(signs[0])) == signs


def test_what_lacks_data_or_sense_is_disabled_with_the_reason(notebook):
    widget = notebook.show("view = sw.Explorer(sw.demo.model(), recipe=sw.Recipe(allocation='global')); view")
    for value, reason in {"wanda": "Pass data=", "measured": "Pass data=", "per-output": "each output alone"}.items():
        option = widget.locator(f"option[value='{value}']")
        expect(option).to_contain_text(reason)
        expect(option).to_have_attribute("disabled", "")
    notebook.run("layers = view.plan.remains().join(sw.summary(sw.demo.model()).layers)")
    notebook.run("energy = (layers['std'] ** 2 + layers['mean'] ** 2) * layers.parameters")
    kept = "float(energy @ layers.energy_kept / energy.sum())"
    expect(figure(widget, "Energy kept")).to_have_text(f"{notebook.value(kept):.1%}")
    named(widget, "combobox", "Pattern").select_option("other…")
    named(widget, "textbox", "Other pattern").fill("3:8")
    named(widget, "textbox", "Other pattern").press("Enter")
    notebook.wait_until("(view.recipe.pattern, view.sparsity) == ('3:8', 0.625)")
    type_into(widget, "Sparsity", 70)
    expect(widget.get_by_role("alert")).to_contain_text("at most 62.5%")


def test_comparing_scanning_finding_and_exporting(notebook, widget):
    named(widget, "button", "Keep").click()
    back = named(widget, "button", "magnitude, uniform")
    back.wait_for()
    named(widget, "combobox", "Allocation").select_option("lamp")
    named(widget, "button", "Scan").click()
    named(widget, "button", "Sensitivity").click()
    order = notebook.value("list(sw.sensitivity(model, [t[:256] for t in sw.demo.data()])[0.5].sort_values().index)")
    expect(widget.locator(".sw-chooser").first).to_have_text(order[-1].removesuffix(".weight"))

    named(widget, "button", "Find best…").click()
    named(widget, "combobox", "Find").select_option("sparsity")
    named(widget, "combobox", "with").select_option("least")
    type_into(widget, "Limit", 95)
    found = notebook.value("sw.find_sparsity(model, view.recipe, bound=0.95, evaluate=sw.demo.accuracy).sparsity")
    expect(figure(widget, "Answer")).to_contain_text(f"{found:.1%}: test accuracy measured")

    named(widget, "button", "Export…").click()
    named(widget, "button", "Save").click()
    expect(figure(widget, "Export")).to_contain_text("Saved")
    assert notebook.value("sw.Recipe.load('pruned') == view.recipe and view.sparsity") == found
    named(widget, "button", "Save").click()
    expect(widget.get_by_role("alert")).to_contain_text("already exists")
    back.click()
    notebook.wait_until("view.recipe == sw.Recipe()")

    type_into(widget, "Limit", 90)
    expect(figure(widget, "Answer")).to_contain_text("measured")
    named(widget, "combobox", "Score").select_option("random")
    expect(figure(widget, "Answer")).to_have_text("")


def test_sizes_in_a_precision_are_the_cores(notebook, widget):
    named(widget, "combobox", "Pattern").select_option("2:4")
    for precision, sparsity in [("int4", 50), ("fp8", 23)]:
        named(widget, "combobox", "Precision").select_option(precision)
        type_into(widget, "Sparsity", sparsity)
        notebook.wait_until(f"(view.recipe.precision, view.sparsity) == {(precision, sparsity / 100)}")
        for name, size in notebook.value("view.plan.bytes").items():
            expect(figure(widget, name[0].upper() + name[1:])).to_have_text(kilobytes(size))
    notebook.run("view.recipe = sw.Recipe(pattern='width'); view._format = 'compact'")
    notebook.run("from sparsewidgets.plans.plan import candidate_of")
    for precision, sparsity in [("int4", 41), ("int8", 50), ("bf16", 12)]:
        type_into(widget, "Remove", sparsity)
        named(widget, "combobox", "Precision").select_option(precision)
        notebook.wait_until(f"(view.recipe.precision, view.sparsity) == {(precision, sparsity / 100)}")
        size = notebook.value("candidate_of(view.plan, 'compact').size()")
        expect(figure(widget, "Compact file")).to_have_text(kilobytes(size))
    expect(named(widget, "group", "Python")).to_contain_text('precision="bf16"')


def test_results_lead_back_to_their_recipes(notebook, widget):
    named(widget, "combobox", "Precision").select_option("int4")
    expect(named(widget, "note", "Grid")).to_contain_text("int4: 16 levels")
    named(widget, "tab", "Results").click()
    named(widget, "button", "pruned 90%, compact").click()
    notebook.wait_until("view.recipe == sw.Recipe(0.9)")
    current = widget.locator("tr[aria-current=true]")
    expect(current).to_contain_text(f"{notebook.value('view.plan.measure(sw.demo.accuracy)'):.1%}")
    widget.locator(".sw-spot.sw-is-dense").click()
    expect(current).to_contain_text("dense")
    expect(widget.get_by_role("alert")).to_have_count(0)


def test_the_inspector_and_tensorboard_are_a_click_away(notebook, widget):
    named(widget, "button", "Layers").click()
    inspector = named(notebook.page, "region", "Inspector")
    expect(inspector).to_contain_text("fc2.weight")
    named(widget, "button", "conv2.weight").click()
    expect(inspector).to_contain_text("conv2.weight")
    named(widget, "button", "Layers").click()
    expect(inspector).to_have_count(0)
    named(widget, "button", "TensorBoard…").click()
    named(widget, "button", "Write run").click()
    expect(named(widget, "group", "Command")).to_contain_text("tensorboard")
    assert notebook.value("len(sw.read_runs('runs').scalars)") > 0


def test_repair_shows_its_point_its_errors_and_its_column(notebook, widget):
    type_into(widget, "Sparsity", 80)
    named(widget, "button", "Repair").dblclick()
    repaired = figure(widget, "Test accuracy, repaired")
    repaired.wait_for()
    expect(repaired).to_have_text(f"{notebook.value('sw.demo.accuracy(view.plan.to_module())'):.1%}")
    before, after = notebook.value("list(view.plan.repairs().loc['fc1.weight', ['error_before', 'error_after']])")
    row = widget.get_by_role("row").filter(has=named(notebook.page, "button", "fc1.weight"))
    shown = [float(each) for each in re.search(r"([\d.]+) → ([\d.]+)%", row.inner_text()).groups()]
    assert shown == pytest.approx([100 * before, 100 * after], abs=0.5)
    expect(named(widget, "group", "Python")).to_contain_text("repair=True")
    named(widget, "tab", "Outputs").click()
    expect(widget.get_by_role("columnheader").last).to_contain_text("Repaired")

    type_into(widget, "Sparsity", 60)
    notebook.wait_until("view.sparsity == 0.6")
    notebook.run("view.wait()")
    expect(repaired).to_have_text(f"{notebook.value('sw.demo.accuracy(view.plan.to_module())'):.1%}")
    expect(widget.locator(".sw-repaired")).to_have_count(7)
    named(widget, "checkbox", "Use repair").uncheck()
    notebook.wait_until("not view.recipe.repair")


def test_width_shows_the_smaller_models_exact_sizes_without_the_kernel(notebook, widget):
    named(widget, "combobox", "Pattern").select_option("width")
    expect(named(widget, "table", "Shape").get_by_role("rowheader")).to_have_text(["conv1", "conv2", "fc1"])
    expect(named(widget, "checkbox", "Use repair")).to_be_checked()
    named(widget, "checkbox", "Use repair").uncheck()
    notebook.wait_until("not view.recipe.repair")
    notebook.run("view.wait(); plan = view.plan.at(0.7); small = plan.to_module()")
    expect(figure(widget, "Speed, measured")).to_contain_text("×")
    parameters = notebook.value("sum(each.numel() for each in small.parameters())")
    macs = notebook.value("sw.plan(small, sw.Recipe(0), data=sw.demo.data()[0][:4]).dense_macs")
    notebook.keep_busy()
    type_into(widget, "Remove", 70)
    expect_kept(widget, parameters)
    expect(figure(widget, "Multiplications")).to_contain_text(f": {macs / 1000:.1f} k")
    for name in ("CSR", "Dead channels"):
        expect(figure(widget, name)).to_be_hidden()
    expect(named(widget, "slider", "Step")).to_be_hidden()
    expect(figure(widget, "Speed, measured")).to_have_text("…")
    assert notebook.interrupt()


def test_the_size_on_screen_is_that_of_the_file_that_is_saved(lab, notebook, widget):
    notebook.run("view.recipe = sw.Recipe(0, precision='int4')")
    named(widget, "button", "Export…").click()
    for format, tile in {"safetensors": "File size", "compact": "Compact file"}.items():
        named(widget, "combobox", "Format").select_option(format)
        named(widget, "textbox", "Folder").fill(f"int4-{format}")
        named(widget, "button", "Save").click()
        expect(figure(widget, "Export")).to_contain_text(f"int4-{format}")
        size = next((lab.folder / f"int4-{format}").glob("model*.safetensors")).stat().st_size
        expect(figure(widget, tile)).to_have_text(f"{size / 1000:.1f} kB")


def test_a_searchs_winner_heads_the_results_and_stays_after_a_refresh(notebook):
    notebook.run("from unittest import mock; torch.manual_seed(0)")
    widget = notebook.show("view = sw.Explorer(torch.nn.Linear(64, 64), data=torch.randn(200, 64)); view")
    named(widget, "button", "Find best…").click()
    named(widget, "combobox", "with").select_option("least")
    notebook.run("no_onnx = mock.patch('sparsewidgets.targets.onnx.target.why_no_onnx', lambda *_: 'Too slow.')")
    notebook.run("no_onnx.start()")
    try:
        type_into(widget, "Limit", 0.9)
        expect(figure(widget, "Best model")).to_contain_text("times as fast")
    finally:
        notebook.run("no_onnx.stop()")
    label, speed, spread = notebook.value("[(r := view.best.result).label, r.speed, r.timing.spread]")
    first = named(widget, "table", "Results").locator("tbody tr").nth(1).locator("td")
    expect(first.nth(0)).to_have_text(label)
    expect(first.nth(2)).to_have_text(f"{speed:.2f}× ± {spread:.2f}")
    notebook.run("view.recipe = sw.Recipe(); view.refresh()")
    expect(first.nth(0)).not_to_have_text(label)
    named(widget, "combobox", "Measured on").select_option(label="1. Linear")
    expect(first.nth(0)).to_have_text(label)
