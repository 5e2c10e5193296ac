"""Bringing examples and reading outputs, with no code."""

import re

import pandas as pd
from playwright.sync_api import expect

from tests.tasks import test_kinds, tiny

from .explorer import SLOW, figure, named, type_into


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
    expect(figure(widget, "Perplexity").locator("..")).to_contain_text("from dense")
    expect(named(widget, "note", "Beside the dense model")).to_contain_text(f"Dense: {dense:#.4g}".rstrip("."))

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


def test_an_upload_is_read_again_with_the_column_that_its_error_asks_for(lab, notebook):
    test_kinds.saved("reranker", lab.folder / "reranker")
    queries, passages = zip(*[(query, f"<b>{passage}") for query, passage in test_kinds.PAIRS], strict=True)
    pd.DataFrame({"a": queries, "b": passages, "c": passages[::-1]}).to_excel(
        table := lab.folder / "pairs.xlsx", index=False
    )
    widget = notebook.show("view = sw.Explorer('reranker'); view")
    named(widget, "button", "Add examples…").click()
    widget.get_by_label("Examples to upload").set_input_files(table)
    expect(widget.get_by_role("alert")).to_contain_text("under Text column", timeout=SLOW)
    named(widget, "textbox", "Text column").fill("a, b")
    named(widget, "textbox", "Text column").press("Enter")
    expect(named(widget, "group", "Examples")).to_contain_text(
        re.compile("pairs.xlsx.*60 rows.*“a”.*“b”"), timeout=SLOW
    )
    named(widget, "tab", "Outputs").click()
    expect(widget.locator(".sw-hits li").first).to_contain_text("<b>", timeout=SLOW)
    expect(widget.locator(".sw-cases tbody tr").first.locator(".sw-hits")).to_have_count(2)
