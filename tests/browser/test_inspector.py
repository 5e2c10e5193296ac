import re

import pytest
import torch
from playwright.sync_api import expect
from safetensors.torch import save_file

SETUP = """
torch.manual_seed(0)
net = torch.nn.Sequential()
net.add_module("<img src=x>", torch.nn.Linear(4, 30))
net.add_module("block", torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(30, 100)))
net[0].bias.data[:3] = -99
weight = net.block[1].weight.data
weight[0], weight[1, 0], weight[2, 0] = 0, 1000, torch.nan
view = sw.Inspector(net, data=torch.randn(200, 4))
view
"""


@pytest.fixture
def widget(notebook):
    return notebook.show(SETUP)


def row(widget, name):
    return widget.get_by_role("row", name=name, exact=True)


def figure(widget, name):
    return widget.get_by_role("status", name=name, exact=True)


def listed(widget):
    return widget.locator(".sw-list [role=row]")


def test_figures_flags_and_names_as_text(notebook, widget):
    expect(figure(widget, "Parameters")).to_have_text("3,250")
    expect(figure(widget, "MACs")).to_have_text("624 k")
    expect(row(widget, "<img src=x>")).to_contain_text("<img src=x> Linear1504.6%")
    expect(widget.locator("img")).to_have_count(0)
    row(widget, "block.1.weight").click()
    flags = widget.get_by_label("Flags of this tensor")
    expect(flags).to_have_text(re.compile("1 NaN.*1 of 100 channels dead.*1 outlier beyond"))
    expect(widget.get_by_role("row", name="Too large").get_by_role("cell")).to_have_text(["0", "0", "<0.1%", "0"])
    headings = widget.get_by_role("table", name="Narrow formats").get_by_role("columnheader")
    expect(headings).to_have_text(["Cast to", "fp16", "bf16", "fp8 e4m3", "fp8 e5m2"])
    assert len({heading.bounding_box()["y"] for heading in headings.all()}) == 1
    row(widget, "block.0 output").click()
    expect(flags).to_contain_text("3 of 30 units dead")
    assert notebook.value("[view.layer, view.activation]") == ["block.1.weight", "block.0"]


def test_collapse_sort_and_filter(notebook, widget):
    widget.get_by_role("button", name="Collapse all").click()
    expect(listed(widget)).to_have_count(3)
    widget.get_by_role("button", name="Parameters").click()
    expect(listed(widget).first).to_have_attribute("aria-label", "block.1.weight")
    expect(listed(widget).nth(1)).to_contain_text("<img src=x>.weight")
    widget.get_by_role("button", name="Name").click()
    widget.get_by_label("Filter layers").fill("linear bias")
    expect(listed(widget)).to_have_count(5)
    expect(widget.get_by_label("All layers")).to_have_attribute("aria-valuemax", "2")
    widget.get_by_label("Show", exact=True).select_option("flagged")
    expect(widget.get_by_text("Nothing matches.")).to_be_visible()
    widget.get_by_label("Show", exact=True).select_option("all")
    widget.get_by_label("Filter layers").fill("")
    notebook.run("view.layer = 'block.1.bias'")
    expect(row(widget, "block.1.bias")).to_have_attribute("aria-selected", "true")


def test_the_keyboard(notebook, widget):
    widget.get_by_role("treegrid").press("ArrowDown")
    notebook.wait_until("view.layer == '<img src=x>.bias'")
    for _ in range(2):
        notebook.page.keyboard.press("ArrowLeft")
    expect(row(widget, "<img src=x>")).to_have_attribute("aria-expanded", "false")
    widget.get_by_label("All layers").press("End")
    notebook.wait_until("view.layer == 'block.1.bias'")


def test_zoom_bins_and_log_axes(notebook, widget):
    row(widget, "block.1.weight").click()
    caption = figure(widget, "Counted")
    expect(caption).to_have_text(re.compile(r"^2,998 from .* 1 above$"))
    widget.get_by_role("img", name="Histogram").press("+")
    expect(caption).to_contain_text("below")
    inside = notebook.value("int(((weight >= view._zoom['span'][0]) & (weight <= view._zoom['span'][1])).sum())")
    expect(caption).to_have_text(re.compile(f"^{inside:,} from"))
    widget.get_by_role("button", name="Full range").click()
    expect(caption).to_have_text(re.compile(r"^2,999 from .* to 1.00e\+3$"))
    widget.get_by_label("Limits").select_option("fp8 e4m3")
    expect(caption).to_have_text(re.compile(r"^2,969 from .* 30 zeros$"))
    expect(widget.get_by_label("Log values")).to_be_checked()
    for text in ("0", "10"):
        widget.get_by_label("Bins").fill(text)
        widget.get_by_label("Bins").press("Enter")
        expect(widget.get_by_role("alert")).to_have_count(int(text == "0"))
    notebook.wait_until("len(view._closeup.value['counts']['positive']) == 10")


def test_changed_weights(notebook, widget):
    notebook.run("weight.zero_()")
    widget.get_by_role("button", name="Refresh").click()
    expect(figure(widget, "Nonzero")).to_have_text("250")
    notebook.run("weight[0, 0] = 1; view.layer = 'block.1.weight'; view.refresh()")
    expect(figure(widget, "Zeros")).to_have_text(">99.9%")


def test_loading_by_path(lab, widget):
    save_file({"fc.weight": torch.ones(5, 5)}, lab.folder / "small.safetensors")
    widget.get_by_role("button", name="Load…").click()
    source = widget.get_by_label("Path or Hub id")
    widget.get_by_label("Filter layers").fill("block")
    source.fill("smal.safetensors")
    source.press("Enter")
    expect(widget.get_by_role("alert")).to_contain_text("Did you mean 'small.safetensors'")
    expect(figure(widget, "Parameters")).to_have_text("3,250")
    source.fill("small.safetensors")
    source.press("Enter")
    expect(figure(widget, "Counted")).to_contain_text("25 from")
    expect(widget.get_by_label("Filter layers")).to_have_value("")
    expect(row(widget, "fc.weight")).to_be_visible()


def test_uploading_100_mb_after_a_cancel_and_a_failure(notebook, widget, tmp_path):
    weight = torch.rand(5000, 5000)
    save_file({"fc.weight": weight}, tmp_path / "large.safetensors")
    (tmp_path / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    widget.get_by_role("button", name="Load…").click()
    picker = widget.get_by_label("Files to upload")

    notebook.keep_busy()
    picker.set_input_files(tmp_path / "large.safetensors")
    widget.get_by_role("button", name="Cancel upload").click()
    notebook.interrupt()
    picker.set_input_files(tmp_path / "pointer.bin")
    expect(widget.get_by_role("alert")).to_contain_text("pointer.bin is a Git LFS pointer")
    expect(figure(widget, "Parameters")).to_have_text("3,250")

    picker.set_input_files(tmp_path / "large.safetensors")
    expect(figure(widget, "Parameters")).to_have_text("25,000,000", timeout=120_000)
    assert notebook.value("view.summary.layers['mean'].item()") == pytest.approx(
        weight.double().mean().item(), rel=1e-12
    )
    notebook.run("view.close()")
