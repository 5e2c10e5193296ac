"""Bringing examples and reading outputs, with no code."""

from playwright.sync_api import expect

from tests.tasks import tiny

from .explorer import figure, named, type_into


def test_pasted_text_gives_a_metric_and_outputs_that_follow_the_slider(lab, notebook):
    tiny.saved("causal", lab.folder / "writer")
    widget = notebook.show("view = sw.Explorer('writer'); view")
    expect(figure(widget, "Quality")).to_have_text("not measured")
    named(widget, "button", "Add examples…").click()
    pasted, use = named(widget, "textbox", "Pasted examples"), named(widget, "button", "Use this text")
    pasted.fill("w1 w2")
    use.dblclick()
    expect(widget.get_by_role("alert")).to_contain_text("too little text")
    pasted.fill(" ".join(tiny.sentences(30)))
    use.click()
    expect(named(widget, "group", "Examples")).to_contain_text("the pasted text")
    expect(pasted).to_be_hidden()
    value, dense = notebook.value("[(m := view.plan.measure()), m.dense]")
    expect(figure(widget, "Perplexity")).to_have_text(f"{value:#.4g}".rstrip("."))
    expect(figure(widget, "Perplexity").locator("..")).to_contain_text(f"dense: {dense:#.4g}".rstrip("."))

    named(widget, "tab", "Masks").press("ArrowRight")
    named(widget, "textbox", "Prompt").fill("w1 <img src=x>")
    named(widget, "button", "Write").click()
    cards = widget.locator(".sw-card")
    expect(cards).to_contain_text(["w1 <img src=x>"] * 2)
    expect(cards.locator("img")).to_have_count(0)
    expect(cards.locator("mark")).to_have_count(1)
    notebook.keep_busy()
    type_into(widget, "Sparsity", 0)
    expect(widget.locator(".sw-old")).to_contain_text("Pruned 50.0%")
    assert notebook.interrupt()
    expect(cards.last).to_contain_text("Pruned 0.0%")
    expect(widget.locator(".sw-old, mark")).to_have_count(0)
