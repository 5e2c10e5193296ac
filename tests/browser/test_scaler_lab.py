import re

import pytest
import torch
from playwright.sync_api import expect

import sparsewidgets as sw

LINE = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {}, reducing to {}\n"


def press(lab, name):
    lab.get_by_role("button", name=name, exact=True).click()


def figure(lab, name):
    return lab.get_by_role("status", name=name, exact=True)


def enter(lab, name, value):
    box = lab.get_by_role("spinbutton", name=name, exact=True)
    box.fill(str(value))
    box.press("Enter")


def expect_step(lab, history, step):
    row, verdict = history.iloc[step], sw.diagnose(history[: step + 1])
    expect(figure(lab, "This step")).to_contain_text(f"Step {step} {'skipped' if row['overflow'] else 'applied'}.")
    expect(figure(lab, "Scale").locator("..")).to_contain_text(f"{row['scale']:,.0f}")
    expect(figure(lab, "Steps applied")).to_have_text(str(verdict.statistics.applied_steps))
    expect(figure(lab, "Scale changes")).to_have_text(str(verdict.statistics.scale_changes))
    expect(figure(lab, "Lost to zero")).to_have_text(f"{row['lost']:.1%}")
    expect(figure(lab, "So far")).to_have_text(verdict.kind)


def red_pixels(canvas):
    return canvas.evaluate(
        """canvas => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            return data.filter((red, i) => i % 4 === 0 && red > 180 && data[i + 1] < 60 && data[i + 3] > 200).length;
        }"""
    )


def test_clicking_through_a_scenario_matches_the_core(notebook):
    lab, history = notebook.show("lab = sw.ScalerLab('start too high'); lab"), sw.simulate("start too high")
    gradients = lab.get_by_role("img", name="Scaled gradients")
    cast = sw.cast(sw.Scenario("start too high").gradients(0) * 2**28, "fp16")
    expect(figure(lab, "This step")).to_contain_text(f"{round(cast.overflowed * cast.count):,} of 20,000")
    notebook.frames()
    assert red_pixels(gradients) > 1000
    assert red_pixels(lab.locator(".sw-chart canvas")) > 20
    for step in range(1, 17):
        press(lab, "Step")
        expect_step(lab, history, step)
    notebook.frames(20)
    assert red_pixels(gradients) == 0
    press(lab, "Back")
    expect_step(lab, history, 15)
    press(lab, "Next event")
    growth = history.query("event == 'grown'")["step"].iloc[0]
    expect_step(lab, history, growth)
    notebook.wait_until(f"lab.step == {growth}")
    notebook.run("lab.step = 120")
    expect_step(lab, history, 120)


def test_every_click_counts_even_while_the_kernel_is_busy(notebook):
    lab = notebook.show("lab = sw.ScalerLab('healthy'); lab")
    expect_step(lab, sw.simulate("healthy"), 0)
    notebook.keep_busy()
    for name, clicks in [("Step", 9), ("Inject overflow", 3), ("Back", 2), ("Step", 5)]:
        button = lab.get_by_role("button", name=name, exact=True)
        button.evaluate("(button, clicks) => { while (clicks--) button.click(); }", clicks)
    expect(figure(lab, "This step")).to_contain_text("Step 15 ")
    assert notebook.interrupt()
    expect_step(lab, sw.simulate("healthy", inject=[10, 11, 12]), 15)
    notebook.wait_until("lab.step == 15 and lab.inject == (10, 11, 12)")
    press(lab, "Reset")
    notebook.wait_until("lab.step == 0 and not lab.history['injected'].any()")


def test_play_scrub_and_zoom(notebook):
    lab, history = notebook.show("lab = sw.ScalerLab('vanishing'); lab"), sw.simulate("vanishing")
    slider, chart = lab.get_by_role("slider", name="Step"), lab.get_by_role("img", name="Scale over time")
    slider.fill("195")
    press(lab, "Play")
    expect_step(lab, history, 199)
    expect(lab.get_by_role("button", name="Play", exact=True)).to_be_visible()
    slider.press("ArrowLeft")
    expect_step(lab, history, 198)
    box = chart.bounding_box()
    for keys, step in [("", 50), ("+", 75), ("0", 50)]:
        for key in keys:
            chart.press(key)
        expect(lab.get_by_role("button", name="Show all")).to_be_visible(visible=keys == "+")
        chart.click(position={"x": box["width"] * 0.255, "y": 40})
        expect(slider).to_have_value(re.compile(f"^({step}|{step - 1})$"))
    chart.hover()
    expect(chart).to_contain_text("scale128")


def test_settings_replay_at_once_and_bad_ones_are_explained(notebook):
    lab = notebook.show("lab = sw.ScalerLab('spike'); lab.step = 45; lab")
    press(lab, "Settings")
    expect(lab.get_by_role("spinbutton", name="Hysteresis")).to_be_disabled()
    lab.get_by_role("combobox", name="Rules").select_option("megatron")
    lab.get_by_role("combobox", name="Format").select_option("e5m2")
    entries = {"Start scale": 4096, "Growth": 4, "Backoff": 0.25, "Interval": 5, "Hysteresis": 3, "Accumulate": 2}
    for name, value in (entries | {"Clip norm": 0.01}).items():
        enter(lab, name, value)
    settings = {"init_scale": 4096, "growth_factor": 4, "backoff_factor": 0.25, "growth_interval": 5, "hysteresis": 3}
    notebook.wait_until("lab.clip_norm == 0.01 and lab.history['clipped'].any()")
    expect_step(lab, sw.simulate("spike", sw.LossScaler("megatron", **settings), format="e5m2", accumulate=2), 45)
    press(lab, "e4m3")
    other = sw.simulate("spike", sw.LossScaler("megatron", **settings), format="e4m3", accumulate=2)
    expect(figure(lab, "e4m3")).to_contain_text(f" {other['overflow'][:46].sum()} overflowed")
    enter(lab, "Growth", 0.5)
    expect(lab.get_by_role("alert")).to_contain_text("growth_factor must be 1 or more")
    expect(lab.get_by_role("spinbutton", name="Growth")).to_have_value("4")


def test_a_number_is_read_as_it_was_typed_or_refused(notebook):
    lab = notebook.show("lab = sw.ScalerLab('spike'); lab")
    press(lab, "Settings")

    def type_into(name, text):
        box = lab.get_by_role("spinbutton", name=name, exact=True)
        box.select_text()
        box.press_sequentially(f"{text}\n")
        return box

    expect(type_into("Start scale", "2^10")).to_have_value("1024")
    expect(type_into("Growth", "1,5")).to_have_value("1.5")
    notebook.wait_until("lab.scaler.settings['growth_factor'] == 1.5")
    interval = type_into("Interval", "7")
    notebook.wait_until("lab.scaler.settings['growth_interval'] == 7")
    expect(interval).to_have_value("7")
    interval.press("ArrowUp")
    notebook.wait_until("lab.scaler.settings['growth_interval'] == 8")
    expect(type_into("Start scale", "4,096")).to_have_value("1024")
    expect(lab.get_by_role("alert")).to_contain_text("4,096 could mean 4096 or 4.096")
    assert notebook.value("[lab.scaler.settings[name] for name in ('init_scale', 'growth_factor')]") == [1024, 1.5]
    type_into("Start scale", "4096")
    expect(lab.get_by_role("alert")).to_have_count(0)


def test_a_collapse_is_shown_as_the_outcome(notebook):
    lab = notebook.show("lab = sw.ScalerLab('nan'); lab.step = 199; lab")
    lab.get_by_role("combobox", name="Rules").select_option("deepspeed")
    expect(figure(lab, "This step")).to_contain_text("Step 37 ends the run.")
    expect(figure(lab, "Whole run")).to_have_text("collapse")
    expect(lab.get_by_role("alert")).to_have_count(0)
    expect(lab.get_by_role("button", name="Step", exact=True)).to_be_disabled()


@pytest.mark.parametrize("way", ["pasted log", "chosen.log", "kernel.log"])
def test_replaying_a_log(notebook, lab, way):
    widget = notebook.show("lab = sw.ScalerLab(); lab")
    filler = "" if way == "pasted log" else "loss 2.5\n" * 30_000
    text = filler.join(LINE.format(2**power, 2 ** (power - 1)) for power in (16, 15, 14))
    press(widget, "Replay a log…")
    widget.get_by_role("textbox", name="Log text").fill("<b>nothing</b> here")
    press(widget, "Replay")
    expect(widget.get_by_role("alert")).to_contain_text("DeepSpeed, Megatron, fairseq and Apex")
    expect(widget).to_contain_text("could not be read, so there is no verdict")
    expect(figure(widget, "Whole run")).to_have_count(0)
    if way == "pasted log":
        widget.get_by_role("textbox", name="Log text").fill(text)
        press(widget, "Replay")
    elif way == "chosen.log":
        widget.get_by_label("Log file").set_input_files({"name": way, "mimeType": "", "buffer": text.encode("utf-16")})
    else:
        (lab.folder / way).write_text(text)
        widget.get_by_role("textbox", name="Path").fill(way)
        press(widget, "Open")
    expect(figure(widget, "This step")).to_contain_text("Event 2 skipped.")
    expect(figure(widget, "Whole run")).to_have_text("warm-up")
    expect(widget.get_by_role("combobox", name="Scenario")).to_have_value(way)
    assert notebook.value("lab.history['scale'].tolist()") == [2**15, 2**14, 2**13]
    widget.get_by_role("combobox", name="Scenario").select_option("spike")
    expect_step(widget, sw.simulate("spike"), 0)


def test_the_map_of_layers_moves_without_the_kernel_and_opens_the_inspector(notebook):
    setup = "torch.manual_seed(0); model, batch = torch.nn.Linear(8, 3), (torch.randn(4, 8), torch.arange(4) % 3)"
    lab = notebook.show(f"{setup}\nlab = sw.ScalerLab(sw.headroom(model, batch)); lab")
    exec(setup, made := {"torch": torch})
    table = sw.headroom(made["model"], made["batch"], scale=2**36)
    canvas, first = lab.get_by_role("img", name="Map of layers"), table[table["overflowed"] > 0].iloc[0]
    expect(figure(lab, "Overflowing")).to_have_text("0")
    assert red_pixels(canvas) == 0
    notebook.keep_busy()
    lab.get_by_role("slider", name="Loss scale").fill(str(24 + 36))
    expect(figure(lab, "At this scale")).to_have_text(table.attrs["verdict"])
    expect(figure(lab, "Overflowing")).to_have_text(str((table["overflowed"] > 0).sum()))
    press(lab, "Go to the worst")
    cells = lab.get_by_role("row", selected=True).get_by_role("gridcell")
    expect(cells.nth(3)).to_have_text(f"{first['bits']:.1f}".replace("-", "−"))
    assert red_pixels(canvas) > 100
    assert notebook.interrupt()
    notebook.wait_until("lab.scale == 2**36")
    lab.get_by_role("button", name="Open in Inspector").dblclick()
    expect(notebook.page.locator(".sw")).to_have_count(2)
    press(lab, "Close Inspector")
    expect(notebook.page.locator(".sw")).to_have_count(1)


def test_a_loop_is_followed_while_it_runs_and_a_chosen_step_stays(notebook, request):
    folder = request.getfixturevalue("lab").folder
    lab = notebook.show(
        "import os, time\n"
        "layer, scaler = torch.nn.Linear(2, 1), torch.amp.GradScaler('cpu')\n"
        "optimizer, watch = torch.optim.SGD(layer.parameters()), sw.ScalerWatch(layer, scaler)\n"
        "sw.ScalerLab(watch)"
    )
    expect(lab).to_contain_text("Waiting for the first")
    notebook.queue(
        "while watch.steps < 2000 and not os.path.exists('enough'):\n"
        "    scaler.scale(loss := layer(torch.ones(2)).sum()).backward()\n"
        "    scaler.step(optimizer), scaler.update(), watch.step(loss), time.sleep(0.02)"
    )
    slider = lab.get_by_role("slider", name="Step")
    expect(lab.get_by_role("img", name="Gradient norm over time")).to_be_visible()
    press(lab, "Reset")
    expect(slider).not_to_have_attribute("max", slider.get_attribute("max"))
    expect(figure(lab, "This step")).to_contain_text("Step 0 applied")
    press(lab, "Follow")
    expect(figure(lab, "This step")).not_to_contain_text("Step 0 ")
    (folder / "enough").touch()
    expect(figure(lab, "Steps applied")).to_have_text(f"{notebook.value('watch.steps'):,}")
