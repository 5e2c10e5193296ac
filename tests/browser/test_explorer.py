import re

import pytest
from playwright.sync_api import expect

from .explorer import bar_share, drag, drawn_signs, expect_kept, figure, named, point, type_into

SMALL = """
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(60, 40), nn.Linear(400, 300), nn.Conv2d(2, 4, 3)).bfloat16()
recipe = sw.Recipe(0.5, allocation="global", schedule=sw.Schedule("cubic", 100, 800))
view = sw.Explorer(model, recipe=recipe)
view.layer = "0.weight"
view
"""


@pytest.fixture
def widget(notebook):
    shown = notebook.show(SMALL)
    expect_kept(shown, notebook.value("view.plan.parameters_kept"))
    return shown


def core_signs(notebook, plan):
    return notebook.value(f"({plan}.mask('0.weight') * model[0].weight.sign()).int().tolist()")


def test_every_view_follows_the_mouse_while_the_kernel_is_busy(notebook, widget):
    slider, mouse, seen = named(widget, "slider", "Sparsity"), notebook.page.mouse, []
    row = widget.get_by_role("row").filter(has=named(notebook.page, "button", "0.weight"))
    notebook.keep_busy()
    mouse.move(*point(slider))
    mouse.down()
    for share in (0.9, 0.2, 0.73):
        mouse.move(*point(slider, share), steps=3)
        notebook.frames()
        texts = [figure(widget, "Parameters kept").inner_text(), figure(widget, "Cut").inner_text()]
        drawn = [drawn_signs(widget, 40, 60), [bar_share(widget, f"{layer}.weight") for layer in range(3)]]
        # The row's text is a minor figure, which catches up once the mouse rests.
        kept_here = int(figure(widget, "Weights kept in this layer").inner_text().split()[0].replace(",", ""))
        expect(row).to_contain_text(f"{(2400 - kept_here) / 2400:.1%}")
        seen.append((round(float(slider.input_value()) / 100, 3), *texts, row.inner_text(), *drawn))
    mouse.up()
    assert notebook.interrupt()

    assert [round(sparsity, 1) for sparsity, *_ in seen] == [0.9, 0.2, 0.7]
    for sparsity, kept, cut, row_text, signs, bars in seen:
        notebook.run(f"plan = sw.plan(model, recipe).at({sparsity})")
        assert kept == f"{notebook.value('plan.parameters_kept'):,}"
        assert signs == core_signs(notebook, "plan")
        largest = notebook.value("model[0].weight[~plan.mask('0.weight')].abs().max().item()")
        assert float(cut.split()[-1]) == pytest.approx(largest, rel=6e-3)
        assert bars == pytest.approx(notebook.value("list(1 - plan.layers.sparsity)"), abs=0.01)
        assert f"{notebook.value('plan.layers.sparsity.iloc[0]'):.1%}" in row_text
    notebook.wait_until(f"view.sparsity == {seen[-1][0]}")


def test_python_writes_and_links_show_and_the_keyboard_writes_back(notebook, widget):
    notebook.run("view.sparsity = 0.25; view.step = 300; seen = []; view.observe(seen.append, 'sparsity')")
    expect_kept(widget, notebook.value("view.plan.parameters_kept"))
    named(widget, "slider", "Sparsity").press("ArrowRight")
    named(widget, "slider", "Step").press("PageUp")
    named(widget, "button", "0.weight").press("ArrowDown")
    notebook.wait_until("(view.sparsity, view.step, view.layer, len(seen)) == (0.251, 400, '1.weight', 1)")
    expect(named(widget, "button", "1.weight")).to_be_focused()


def test_a_typed_target_is_exact_and_a_wrong_one_is_refused(notebook, widget):
    type_into(widget, "Sparsity", 61.237)
    kept = notebook.value("sw.plan(model, recipe).at(0.61237).parameters_kept")
    expect_kept(widget, kept)
    type_into(widget, "Sparsity", 150)
    expect(widget.get_by_role("alert")).to_contain_text("from 0 to 100%")
    type_into(widget, "End", 20)
    expect(widget.get_by_role("alert")).to_contain_text("before its start")
    expect(named(widget, "spinbutton", "End")).to_have_value("800")
    expect_kept(widget, kept)


@pytest.mark.parametrize("kind", ["constant", "linear", "polynomial", "exponential", "cubic"])
def test_the_browsers_schedule_lands_on_the_same_stops_as_the_cores(notebook, widget, kind):
    schedule = f"sw.Schedule({kind!r}, 3, 43, power=2.5, initial=0.1)"
    notebook.run(f"view.recipe = sw.Recipe(0.35, pins={{'0.weight': 0.8004}}, schedule={schedule}); view.step = 99")
    expect_kept(widget, notebook.value("view.plan.parameters_kept"))
    shown = named(widget, "spinbutton", "Step").evaluate(
        """async box => {
            const texts = [];
            for (let step = 0; step < 45; step++) {
                box.value = step;
                box.dispatchEvent(new Event("change"));
                await new Promise(requestAnimationFrame);
                texts.push(document.querySelector("[aria-label='Parameters kept']").textContent);
            }
            return texts;
        }"""
    )
    kept = notebook.value("[sw.plan(model, view.recipe, step=step).parameters_kept for step in range(45)]")
    assert shown == [f"{count:,}" for count in kept]


def test_dragging_the_schedule_drives_the_mask_and_play_runs_to_the_end(notebook, widget):
    strip = widget.locator(".sw-strip")
    for name, share in {"Start": 0.2, "End": 0.6, "Step": 0.4}.items():
        drag(notebook.page, point(named(widget, "slider", name)), point(strip, share))
    notebook.wait_until("view.step is not None")
    marks = notebook.value("[view.recipe.schedule.start, view.recipe.schedule.end, view.step]")
    assert marks[:2] == pytest.approx([200, 600], abs=5)
    assert marks[0] < marks[2] < marks[1]
    expect_kept(widget, notebook.value("view.plan.parameters_kept"))
    assert drawn_signs(widget, 40, 60) == core_signs(notebook, "view.plan")
    named(widget, "button", "Play").click()
    notebook.wait_until("view.step == view.recipe.schedule.end")


def test_pins_and_the_copied_line_reproduce_the_state(notebook, widget):
    named(widget, "button", "Pin 1.weight").click()
    type_into(widget, "Sparsity of 1.weight", 100)
    notebook.wait_until("view.recipe.pins == {'1.weight': 1}")
    expect_kept(widget, notebook.value("view.plan.parameters_kept"))
    expect(named(widget, "note", "Warnings")).to_contain_text("Emptied: 1.weight")
    named(widget, "button", "Copy").click()
    assert notebook.value(f"{notebook.page.evaluate('navigator.clipboard.readText()')} == view.recipe")
    notebook.run("view.recipe = sw.Recipe(pins={'[01].weight': 0.2})")
    expect(named(widget, "spinbutton", "Sparsity of 0.weight")).to_have_value("20")
    named(widget, "button", "Pin 1.weight").click()
    notebook.wait_until("view.recipe.pins == {'0.weight': 0.2}")


def test_the_list_filters_sorts_and_explains_dense_layers(notebook, widget):
    names = widget.locator(".sw-chooser")
    named(widget, "button", "Weights").first.click()
    expect(names).to_have_text(["1", "0", "1.bias", "2", "0.bias", "2.bias"])
    named(widget, "searchbox", "Filter layers").fill("0.b")
    expect(widget.get_by_role("row").last).to_have_text("0.bias40dense: a bias")
    names.click()
    named(widget, "button", "Prune it too").click()
    notebook.wait_until("'0.bias' in view.plan.layers.index")


def test_zooming_goes_from_estimates_to_exact_weights(notebook, widget):
    details, mask, mouse = named(widget, "note", "Mask details"), named(widget, "img", "Mask"), notebook.page.mouse
    named(widget, "button", "1.weight").click()
    expect(widget).to_contain_text("300 outputs × 400 inputs")
    named(widget, "button", "Whole layer").click()
    expect(details).to_contain_text("Estimated share kept")
    mouse.move(*point(mask, 0.8, 0.8))
    mouse.wheel(0, -900)
    drag(notebook.page, point(mask, 0.8, 0.8), point(mask, 0.6, 0.6))
    expect(details).to_contain_text("weight[")
    row, column, value, fate = re.match(r"weight\[(\d+), (\d+)\] = (\S+), (\w+)", details.inner_text()).groups()
    assert (int(row), int(column)) == pytest.approx((240, 320), abs=2)
    assert float(value.replace("−", "-")) == pytest.approx(
        notebook.value(f"model[1].weight[{row}, {column}].item()"), 1e-4
    )
    assert (fate == "kept") == notebook.value(f"view.plan.mask('1.weight')[{row}, {column}].item()")


def test_weights_changed_in_another_cell_are_noticed(notebook, widget):
    notebook.run("model[0].weight.data.mul_(0.1)")
    expect(widget.get_by_role("alert")).to_contain_text("out of date")
    named(widget, "button", "Refresh").click()
    expect(widget.get_by_role("alert")).to_have_count(0)
    notebook.frames(5)
    assert drawn_signs(widget, 40, 60) == core_signs(notebook, "sw.plan(model, recipe)")


def test_loading_shows_errors_in_words_and_names_as_text(notebook, widget):
    notebook.run("torch.save({'<img src=x>\".weight': torch.randn(8, 8)}, 'odd name.pt')")
    named(widget, "button", "Load…").click()
    source = named(widget, "textbox", "Path or Hub id")
    source.fill("./missing.pt")
    source.press("Enter")
    expect(widget.get_by_role("alert")).to_contain_text("no file")
    expect_kept(widget, notebook.value("view.plan.parameters_kept"))
    source.fill("odd name.pt")
    source.press("Enter")
    expect_kept(widget, 32)
    named(widget, "button", 'Pin <img src=x>".weight').click()
    expect(named(widget, "group", "Python")).to_contain_text("pins=")
    assert widget.locator("img").count() == 0
    assert notebook.value(f"{named(widget, 'group', 'Python').inner_text()} == view.recipe")


def test_the_theme_follows_the_host(notebook, widget):
    notebook.set_dark(True)
    expect(widget).to_have_css("background-color", "rgb(22, 24, 29)")
    notebook.set_dark(False)
    expect(widget).to_have_css("background-color", "rgb(255, 255, 255)")


@pytest.mark.hub
def test_gpt2_opens_by_its_hub_id(notebook):
    widget = notebook.show('view = sw.Explorer("openai-community/gpt2"); view')
    expect_kept(widget, 124_439_808 - 84_934_656 // 2)
    slider = named(widget, "slider", "Sparsity")
    drag(notebook.page, point(slider), point(slider, 0.999))
    expect_kept(widget, 124_439_808 - 84_934_656)


def test_bars_stay_on_their_rows_in_a_scrolled_list(notebook):
    widget = notebook.show(
        "model = torch.nn.Sequential(*[torch.nn.Linear(10, 10, bias=False) for _ in range(80)])\n"
        "view = sw.Explorer(model, recipe=sw.Recipe(0.5, pins={'69.weight': 0.2, '70.weight': 0.9})); view"
    )
    notebook.run("view.layer = '70.weight'")
    expect(named(widget, "button", "70.weight")).to_be_visible()
    shares = [bar_share(widget, f"{layer}.weight") for layer in (68, 69, 70)]
    assert shares == pytest.approx([0.5, 0.8, 0.1], abs=0.01)


def test_the_keyboard_keeps_its_place_in_a_long_list(notebook):
    model = "torch.nn.Sequential(*[torch.nn.Linear(10, 10, bias=False) for _ in range(80)])"
    widget, keys = notebook.show(f"view = sw.Explorer({model}); view"), notebook.page.keyboard
    named(widget, "button", "2.weight").click()
    notebook.page.mouse.wheel(0, 900)
    expect(named(widget, "button", "2.weight")).to_have_count(0)
    keys.press("ArrowDown")
    expect(named(widget, "button", "3.weight")).to_be_focused()
    keys.press("End")
    expect(named(widget, "button", "79.weight")).to_be_focused()
    keys.press("Home")
    expect(named(widget, "button", "0.weight")).to_be_focused()
    keys.press("Tab")
    keys.press("Tab")
    expect(named(widget, "button", "Zoom out")).to_be_focused()


def test_a_dense_layer_can_be_included_and_left_dense_again(notebook, widget):
    named(widget, "button", "0.bias").click()
    named(widget, "button", "Prune it too").click()
    notebook.wait_until("view.recipe.include == ('0.bias',)")
    named(widget, "button", "Leave dense").click()
    notebook.wait_until("view.recipe.include == ()")


def test_an_error_far_from_its_control_comes_into_view(notebook, widget):
    page, size = notebook.page, notebook.page.viewport_size
    page.set_viewport_size({**size, "height": 600})
    try:
        named(widget, "button", "Export…").click()
        named(widget, "textbox", "Folder").fill(".")
        named(widget, "button", "Save").click()
        expect(widget.get_by_role("alert").filter(has_text="already exists")).to_be_in_viewport()
    finally:
        page.set_viewport_size(size)


CLASSIFIER = """
from torch import nn
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 12), nn.Linear(12, 4))
tokens = torch.arange(8)
view = sw.Explorer(model, data=tokens, recipe=sw.Recipe(0.9, pins={"2.weight": 0.8}))
view
"""


def test_passing_over_patterns_and_sparing_the_classes(notebook):
    widget = notebook.show(CLASSIFIER)
    menu, code = named(widget, "combobox", "Pattern"), named(widget, "group", "Python")
    expect(named(widget, "note", "Notes")).to_contain_text("71.4% in layers like '0.weight' (an embedding)")
    named(widget, "button", "Keep").click()
    for pattern in ("2:4", "out-channels"):
        menu.select_option(pattern)
    expect(code).to_have_text('sw.Recipe(sparsity=0.9, pattern="out-channels", pins={"2.weight": 0.8})')
    warning = named(widget, "alert", "Outputs lost")
    expect(warning).to_contain_text("zeroed in 2.weight")
    named(warning, "button", "Leave it dense").click()
    expect(warning).to_be_hidden()
    notebook.wait_until("view.recipe == sw.Recipe(0.9, pattern='out-channels', exclude='2.weight')")

    menu.select_option("other…")
    named(widget, "button", "magnitude, uniform, 2.weight pinned").click()
    expect(menu).to_have_value("unstructured")
    expect(named(widget, "textbox", "Other pattern")).to_be_hidden()

    named(widget, "button", "Scan").click()
    expect(named(widget, "button", "Scan")).to_be_disabled()
    named(widget, "button", "0.weight").click()
    named(widget, "button", "Prune it too").click()
    expect(named(widget, "button", "Scan")).to_be_enabled()
    named(widget, "button", "Pin 0.weight").click()
    notebook.wait_until("'0.weight' in view.recipe.pins")
    named(widget, "button", "Leave dense").click()
    notebook.wait_until("view.recipe == sw.Recipe(0.9, pins={'2.weight': 0.8})")


def test_a_step_is_measured_and_copied_and_start_can_be_reached(notebook):
    widget = notebook.show(CLASSIFIER)
    notebook.run("view.recipe = sw.Recipe(0.9, pins={'2.weight': 0.8}, schedule=sw.Schedule('cubic', 9, 9), seed=2)")
    type_into(widget, "Step", 0)
    expect(figure(widget, "Output similarity")).to_have_text("1.000")
    notebook.run(f"again = {named(widget, 'group', 'Python').inner_text()}")
    assert notebook.value("[again.recipe == view.recipe, again.step]") == [True, 0]
    start = named(widget, "slider", "Start")
    x, y = point(start)
    drag(notebook.page, (x, y), (x - 200, y))
    notebook.wait_until("view.recipe.schedule.start < view.recipe.schedule.end == 9")


def test_a_double_click_saves_once_and_the_export_opens_as_sparse(notebook):
    widget = notebook.show(
        "torch.manual_seed(0); view = sw.Explorer(torch.nn.Linear(10, 8), recipe=sw.Recipe(0.9)); view"
    )
    named(widget, "button", "Export…").click()
    named(widget, "textbox", "Folder").fill("ninety")
    named(widget, "button", "Save").dblclick()
    expect(figure(widget, "Export")).to_contain_text("Saved Linear (pruned 90%, magnitude, uniform)")
    notebook.run("view.wait(); signs = (view.plan.mask('weight') * sw.load('ninety').layer('weight').read().sign())")
    expect(widget.get_by_role("alert")).to_have_count(0)
    named(widget, "button", "Save").click()
    expect(widget.get_by_role("alert")).to_contain_text("tick Overwrite")
    named(widget, "checkbox", "Overwrite").check()
    expect(widget.get_by_role("alert")).to_have_count(0)
    named(widget, "button", "Save").click()
    expect(figure(widget, "Export")).to_be_visible()
    type_into(widget, "Sparsity", 50)
    expect(figure(widget, "Export")).to_contain_text("pruned 90%")

    named(widget, "searchbox", "Filter layers").fill("bias")
    named(widget, "button", "Load…").click()
    named(widget, "textbox", "Path or Hub id").fill("ninety")
    named(widget, "button", "Open").click()
    expect(named(widget, "note", "Notes")).to_contain_text("90.0% sparse already")
    expect(named(widget, "searchbox", "Filter layers")).to_have_value("")
    notebook.frames()
    assert drawn_signs(widget, 8, 10) == notebook.value("signs.int().tolist()")
    for key in ("Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowDown"):
        named(widget, "img", "Mask").press(key)
    expect(named(widget, "note", "Mask details")).to_contain_text("weight[1, 1] = ")


def test_the_line_in_mid_schedule_opens_the_model_on_screen(notebook):
    def copied():
        return named(widget, "group", "Python").inner_text()

    ramp = "sw.Recipe(0.8, schedule=sw.Schedule('linear', 0, 100))"
    widget = notebook.show(f"net = torch.nn.Linear(10, 10); view = sw.Explorer(net, recipe={ramp}, step=25); view")
    expect(line := named(widget, "group", "Python")).to_contain_text("sw.Explorer(net, recipe=")
    notebook.run("mine, net = net, None")
    expect(line).to_contain_text("sw.Explorer(mine, recipe=")
    assert notebook.value(f"{copied()}.plan.mask('weight').equal(view.plan.mask('weight'))")
    notebook.run("torch.save(torch.nn.Linear(5, 4).state_dict(), 'ramp.pt'); del mine")
    expect(line).to_have_text("sw.Recipe(sparsity=0.2)")
    named(widget, "button", "Load…").click()
    named(widget, "textbox", "Path or Hub id").fill("ramp.pt")
    named(widget, "button", "Open").click()
    expect(line).to_contain_text("ramp.pt")
    assert notebook.value(f"{copied()}.plan.pruned") == 4


def test_the_keyboard_passes_a_pattern_that_a_pin_stands_against(notebook, widget):
    named(widget, "button", "Pin 2.weight").click()
    expect(widget.locator("option[value='2:4']")).to_contain_text("do not divide into groups of 4")
    (menu := named(widget, "combobox", "Pattern")).press("ArrowDown")
    expect(menu).to_have_value("block:4x4")
    menu.select_option("other…")
    for pattern, errors in [("block:0", 1), ("block:2x2", 0)]:
        named(widget, "textbox", "Other pattern").fill(pattern)
        named(widget, "textbox", "Other pattern").press("Enter")
        expect(widget.get_by_role("alert")).to_have_count(errors)
