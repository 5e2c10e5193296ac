import math

import pandas as pd
import pytest
import torch
from playwright.sync_api import expect
from torch.utils.tensorboard import SummaryWriter

import sparsewidgets as sw

LOSSES = [4 / (1 + step) + step % 3 for step in range(50)]
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def logs(tmp_path):
    for name, shift in (("base", 0), ("sweep/pruned", 10)):
        with sw.RunWriter(tmp_path, name) as run:
            for step, loss in enumerate(LOSSES):
                run.add_scalars("train", {"loss": loss + shift, "odd": [math.nan, -1, 2][step % 3]}, step * 100)
            for step in range(5):
                run.add_histogram("weights", torch.linspace(-1, 1 + step, 1001), step * 1000)
                run.add_text(MARKUP, f"{MARKUP} number {step}", step * 1000)
    return tmp_path


def show(notebook, folder, options=""):
    return notebook.show(f"'view' in dir() and view.close()\nview = sw.RunViewer({str(folder)!r}, {options})\nview")


def card(widget, tag):
    return widget.get_by_role("group", name=tag, exact=True)


def reading(widget, tag, run="base"):
    return card(widget, tag).get_by_role("status", name=run, exact=True)


def pixels(notebook, canvas):
    notebook.frames()
    return canvas.first.evaluate("canvas => canvas.toDataURL()")


def test_runs_and_tags_are_chosen_from_the_keyboard_and_from_python(notebook, logs):
    widget = show(notebook, logs)
    expect(widget.get_by_role("status", name="Scalars")).to_have_text("200")
    expect(reading(widget, "train/loss", "sweep/pruned")).to_have_text("11.080 at 4,900")

    widget.get_by_role("checkbox", name="sweep/pruned").press("Space")
    expect(reading(widget, "train/loss", "sweep/pruned")).to_have_count(0)
    widget.get_by_label("Filter tags").fill("IMG")
    expect(widget.get_by_role("checkbox", name="train/loss")).to_have_count(0)
    widget.get_by_role("button", name="All tags").press("Enter")
    expect(widget.get_by_role("group", name="Text of base")).to_have_text(f"{MARKUP} number 4")
    assert widget.locator("img").count() == 0
    assert notebook.value("[view.runs, view.tags]") == [["base"], [MARKUP]]

    notebook.run("view.tags = ['train/odd']")
    expect(card(widget, "train/odd")).to_contain_text("17 NaN or ∞")
    widget.get_by_role("button", name="None of the runs").click()
    expect(widget).to_contain_text("Choose a run.")


def test_smoothing_log_axes_and_zoom_need_no_kernel(notebook, logs):
    widget = show(notebook, logs)
    loss, odd = card(widget, "train/loss"), card(widget, "train/odd")
    pictures = [pixels(notebook, loss.locator("canvas"))]
    notebook.keep_busy()
    widget.get_by_role("slider", name="Smoothing").fill("0.9")
    expect(reading(widget, "train/loss")).to_contain_text(f"smoothed {pd.Series(LOSSES).ewm(alpha=0.1).mean()[49]:.2f}")
    pictures.append(pixels(notebook, loss.locator("canvas")))
    for name in ("Log values", "Log steps"):
        widget.get_by_label(name).check()
        pictures.append(pixels(notebook, loss.locator("canvas")))
    assert len(set(pictures)) == 4
    expect(odd).to_contain_text("leaves out values of 0 or less and step 0")

    # Half-way from step 100 to step 4,900 on a log axis is step 700.
    loss.get_by_role("img").hover()
    expect(reading(widget, "train/loss")).to_contain_text("1.5000 at 700")
    loss.get_by_role("img").press("+")
    odd.get_by_role("button", name="Show all").click()
    expect(loss.get_by_role("button", name="Show all")).to_be_hidden()
    assert notebook.interrupt()
    notebook.wait_until("(view.smoothing, view.log_x, view.log_y) == (0.9, True, True)")


def test_the_step_slider_moves_through_the_histograms(notebook, logs):
    widget = show(notebook, logs)
    expect(reading(widget, "weights")).to_contain_text("step 4,000 · 1,001 values · min −1.00 · max 5.00 · mean 2.00")
    bars = widget.get_by_role("img", name="Histogram", exact=True)
    last = pixels(notebook, bars)
    widget.get_by_role("slider", name="Step").press("ArrowLeft")
    expect(reading(widget, "weights")).to_contain_text("step 3,000 · 1,001 values · min −1.00 · max 4.00")
    assert pixels(notebook, bars) != last
    notebook.wait_until("view.step == 3000")
    notebook.run("view.step = 1999")
    expect(reading(widget, "weights")).to_contain_text("step 1,000")
    widget.get_by_role("img", name="Histograms over time").first.click()
    notebook.wait_until("view.step == 2000")
    widget.get_by_role("slider", name="Step").press("End")
    notebook.wait_until("view.step is None")


def test_a_live_run_is_followed_while_the_kernel_is_busy(notebook, tmp_path):
    with sw.RunWriter(tmp_path, "base") as run:
        widget = show(notebook, tmp_path)
        expect(widget).to_contain_text("no scalars, histograms or text yet")
        run.log(pd.DataFrame({"step": range(40_000), "loss": 3.0}))
        widget.get_by_role("button", name="Refresh").click()
        expect(reading(widget, "loss")).to_have_text("3 at 39,999")

        widget.get_by_label("Follow").check()
        notebook.wait_until("view.follow")
        notebook.keep_busy()
        run.add_scalar("loss", 2, 40_000)
        expect(reading(widget, "loss")).to_have_text("2 at 40,000")
        with sw.RunWriter(tmp_path, "later") as later:
            later.add_scalar("loss", 9, 1)
        expect(reading(widget, "loss", "later")).to_have_text("9 at 1")
        assert notebook.interrupt()


def test_damage_and_refusals_are_shown_in_words(notebook, logs):
    (file,) = (logs / "base").iterdir()
    file.write_bytes(file.read_bytes()[:1000] + bytes(100))
    with sw.RunWriter(logs, "wide") as run:
        run.add_scalars("many", dict.fromkeys(range(30), 1))
    widget = show(notebook, logs, "tags=['train/loss']")
    expect(widget).to_contain_text("is damaged: what is whole ends at byte")
    widget.get_by_role("button", name="All tags").click()
    expect(widget.get_by_role("alert")).to_contain_text("up to 24 tags")
    expect(widget).to_contain_text("1 of 34")
    expect(card(widget, "train/loss")).to_be_visible()
    widget.get_by_role("button", name="Refresh").click()
    expect(widget.get_by_role("alert")).to_be_hidden()


def test_another_tools_loss_scale_opens_in_the_scaler_lab(notebook, tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in range(300):
            writer.add_scalar("Train/Samples/loss_scale", 2.0 ** min(16, 286 - step), step)
    widget = show(notebook, tmp_path)
    widget.get_by_role("button", name="Open in ScalerLab").press("Enter")
    verdict = notebook.value("view.scaler_lab().verdict.kind")
    assert verdict == "collapse"
    lab = notebook.page.get_by_role("region", name="Loss scaler")
    expect(lab).to_contain_text(notebook.value("view.scaler_lab().verdict.advice"))
    widget.get_by_role("button", name="Close", exact=True).click()
    expect(lab).to_have_count(0)


def test_follow_and_refresh_work_when_first_used_while_a_cell_runs(notebook, logs):
    widget = show(notebook, logs)
    notebook.keep_busy()
    with sw.RunWriter(logs, "live") as run:
        run.add_scalar("train/loss", 7, 1)
        widget.get_by_label("Follow").check()
        expect(reading(widget, "train/loss", "live")).to_have_text("7 at 1")
        widget.get_by_label("Follow").uncheck()
        run.add_scalar("train/loss", 6, 2)
        notebook.page.wait_for_timeout(2000)  # in which a viewer that still followed would move on
        expect(reading(widget, "train/loss", "live")).to_have_text("7 at 1")
        # A cell that spins slows reading down, and the reader then rests for longer.
        for _ in range(30):
            widget.get_by_role("button", name="Refresh").click()
            notebook.page.wait_for_timeout(300)
            if reading(widget, "train/loss", "live").inner_text() == "6 at 2":
                break
        expect(reading(widget, "train/loss", "live")).to_have_text("6 at 2")
        widget.get_by_role("checkbox", name="base").uncheck()
        assert notebook.interrupt()
    notebook.wait_until("view.runs == ('sweep/pruned', 'live') and len(view.data.names) == 3")
    expect(reading(widget, "train/loss", "live")).to_have_text("6 at 2")
    expect(widget.get_by_role("alert")).to_be_hidden()


def test_a_missing_folder_is_followed_to_its_ninth_run(notebook, tmp_path):
    widget = show(notebook, tmp_path / "runs", "follow=True")
    expect(widget).to_contain_text("no runs yet")
    names = [f"Dec25_22-0{minute}-20_a-very-long-name-of-a-host.in-a-long-domain.example" for minute in range(9)]
    for group in (names[:8], names[8:]):
        for name in group:
            with sw.RunWriter(tmp_path / "runs", name) as run:
                run.add_scalar("loss", 3, 1)
        expect(reading(widget, "loss", group[-1])).to_have_text("3 at 1")
    expect(reading(widget, "loss", names[0])).to_have_count(0)

    widget.get_by_role("button", name="All runs").click()
    swatches = card(widget, "loss").locator(".sw-runs-line .sw-swatch")
    expect(swatches).to_have_count(9)
    assert len(set(swatches.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)"))) == 9
    for time in widget.get_by_text("Dec25_22-08-20", exact=True).all():
        assert time.evaluate("text => text.parentNode.scrollWidth <= text.parentNode.clientWidth")
    expect(widget.get_by_text("Dec25_22-08-20", exact=True)).to_have_count(2)


def test_long_run_names_leave_room_for_the_figures(notebook, tmp_path):
    names = [f"Dec25_22-0{minute}-20_a-very-long-name-of-a-host.in-a-long-domain.example" for minute in range(2)]
    for name in names:
        with sw.RunWriter(tmp_path, name) as run:
            for step in range(3):
                run.add_scalars("train", {"loss": 0.123456 if step else math.nan, "accuracy": 0.5}, 1000 * step)
    widget, size = show(notebook, tmp_path, "smoothing=0.6"), notebook.page.viewport_size
    try:
        for width in (1440, 1100, 640):
            notebook.page.set_viewport_size({"width": width, "height": size["height"]})
            figures = reading(widget, "train/loss", names[0])
            expect(figures).to_have_text("0.12346 at 2,000, smoothed 0.123")
            notebook.frames()
            assert figures.evaluate("text => text.scrollWidth <= text.clientWidth"), width
            time = card(widget, "train/loss").get_by_text("Dec25_22-00-20", exact=True)
            assert time.evaluate("text => text.parentNode.scrollWidth <= text.parentNode.clientWidth"), width
    finally:
        notebook.page.set_viewport_size(size)
