"""The Make it switch and the Shape tab, against the modules that the plans give."""

import re

import pytest
import transformers
from playwright.sync_api import expect

from tests.tasks import tiny

from .explorer import SLOW, expect_kept, figure, named, type_into

# Whether the middle of each head's place on a line lies in the shape of the kept ones.
_KEPT_HEADS = """(button, count) => {
    const shape = button.closest(".sw").querySelector(".sw-heads path:not(.sw-gone)");
    const { left, width, top, height } = button.getBoundingClientRect(), inward = shape.getScreenCTM().inverse();
    const pitch = Math.min(21, width / count);
    const spots = Array.from({ length: count }, (_, at) => new DOMPoint(left + (at + 0.4) * pitch, top + height / 2));
    return spots.map(spot => shape.isPointInFill(spot.matrixTransform(inward)));
}"""


@pytest.fixture
def widget(lab, notebook):
    """A Llama whose eight heads share two keys and values, so that its unit is several heads."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 8, "num_key_value_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**tiny.TEXT_SIZES | sizes)).save_pretrained(
        lab.folder / "llama"
    )
    tiny.tokenizer(wrapped=False).save_pretrained(lab.folder / "llama")
    (lab.folder / "notes.txt").write_text(" ".join(tiny.sentences(60)), "utf-8")
    shown = notebook.show("view = sw.Explorer('llama', recipe=sw.Recipe(0.3), data='notes.txt'); view")
    named(shown, "button", "faster").press("Enter")
    expect(named(shown, "table", "Shape")).to_be_visible(timeout=SLOW)
    return shown


def test_the_shape_follows_without_the_kernel_and_a_pin_holds_a_block(notebook, widget):
    expect(named(widget, "combobox", "Runs in")).to_have_value("torch")
    expect(widget.locator("option[value='ONNX Runtime']")).to_contain_text("writes text")
    notebook.run("plan = view.plan.at(0.6); blocks = plan.to_module().model.layers")
    heads = notebook.value("[each.self_attn.o_proj.in_features // 4 for each in blocks]")
    channels = notebook.value("[each.mlp.down_proj.in_features for each in blocks]")
    kept = notebook.value("plan.mask('model.layers.1.self_attn.o_proj.weight')[0, ::4].tolist()")
    sparsity, parameters = notebook.value("[plan.sparsity, plan.parameters_kept]")
    notebook.keep_busy()
    type_into(widget, "Remove", 60)
    expect_kept(widget, parameters)
    expect(figure(widget, "Removed")).to_have_text(f"{sparsity:.1%}")
    expect(figure(widget, "Parameters kept").locator("..")).to_contain_text(f"{sum(heads)} of 16 heads")
    for block in (0, 1):
        expect(figure(widget, f"layers.{block} heads")).to_have_text(str(heads[block]))
        expect(figure(widget, f"layers.{block} channels")).to_have_text(str(channels[block]))
    assert named(widget, "button", "Weights of the heads of layers.1").evaluate(_KEPT_HEADS, 8) == kept != [True] * 8
    assert notebook.interrupt()

    named(widget, "button", "Pin layers.1").dblclick()
    type_into(widget, "Pinned channels of layers.1", 7)
    type_into(widget, "Remove", 10)
    notebook.wait_until("view.sparsity == 0.1 and len(view.recipe.pins) == 2")
    notebook.run("block = view.plan.to_module().model.layers[1]")
    assert notebook.value("[block.self_attn.o_proj.in_features // 4, block.mlp.down_proj.in_features]") == [heads[1], 7]
    expect(named(widget, "group", "Python")).to_contain_text("sparsity=0.1,")
    assert notebook.value(f"eval({named(widget, 'group', 'Python').inner_text()!r}) == view.recipe")

    named(widget, "button", "Weights of the channels of layers.0").click()
    expect(named(widget, "tab", "Masks")).to_have_attribute("aria-selected", "true")
    expect(figure(widget, "Weights kept in this layer")).to_have_text(re.compile("of 24 channels"))

    named(widget, "button", "smaller").click()
    notebook.wait_until("view.sparsity == 0 and view.recipe.precision and view.recipe.include", 120)
    named(widget, "combobox", "Precision").select_option("as is")
    notebook.wait_until("view.recipe == sw.Recipe(0, pattern='structured:32')", 120)
    named(widget, "button", "sparse").click()
    notebook.wait_until("view.recipe == sw.Recipe(0.3)", 120)
    expect(named(widget, "tab", "Shape")).to_be_hidden()
    expect(widget.get_by_role("alert")).to_have_count(0)
