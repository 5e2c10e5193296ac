"""The way from a classifier and a table to a faster model in ONNX Runtime and in `pipeline`, by the defaults.

Each step on screen is one function, so that a change of the screen is a change of that function.
"""

import random
import re

import pandas as pd
import pytest
import torch
import transformers
from playwright.sync_api import expect

import sparsewidgets as sw
from tests.tasks import tiny

from .explorer import SLOW, figure, named


def upload_examples(widget, table):
    """Into the form that faster opens."""
    expect(named(widget, "note", "Examples needed")).to_be_visible()
    widget.get_by_label("Examples to upload").set_input_files(table)
    expect(named(widget, "group", "Examples")).to_contain_text(table.name, timeout=SLOW)


def accuracy(widget, name):
    """The figure on screen, once it is a measured one."""
    expect(shown := figure(widget, name)).to_have_text(re.compile(r"^[\d.]+%$"), timeout=SLOW)
    return shown.inner_text()


def export(widget, folder):
    """Returns what is said of the export."""
    if not named(widget, "textbox", "Folder").is_visible():
        named(widget, "button", "Export…").click()
    named(widget, "textbox", "Folder").fill(folder)
    named(widget, "button", "Save").click()
    expect(told := figure(widget, "Export")).to_contain_text(folder, timeout=SLOW)
    return told.inner_text()


def prepared(source, table):
    """The one look inside, since no public call says which rows are held out."""
    return sw.plan(source, sw.Recipe(0), data=table).ranking.calibration.task.examples


def held_out_rows(examples, table):
    return pd.read_csv(table).set_index("text").loc[[each.input for each in examples.held_out_examples]].reset_index()


def accuracy_in_pipeline(folder, rows):
    answers = transformers.pipeline("text-classification", str(folder), trust_remote_code=True)(list(rows["text"]))
    return (rows["label"] == [answer["label"] for answer in answers]).mean()


def accuracy_in_onnx_runtime(folder, examples):
    """In the Explorer's own batches, since int8 takes the range of its activations from each batch."""
    session = pytest.importorskip("onnxruntime").InferenceSession(folder / "model.onnx")
    right = []
    for inputs, labels in examples.held_out:
        given = {
            "attention_mask": torch.ones_like(inputs["input_ids"]),
            "token_type_ids": 0 * inputs["input_ids"],
        } | inputs
        logits = session.run(None, {each.name: given[each.name].numpy() for each in session.get_inputs()})[0]
        right += (logits.argmax(1) == labels.numpy()).tolist()
    return sum(right) / len(right)


def classifier_and_table(folder):
    """Its two blocks have weights of unlike spread, so that any allocation but uniform gives them unlike widths."""
    config = transformers.BertConfig(**tiny.TEXT_SIZES | {"num_hidden_layers": 2}, **tiny.CLASSES)
    module, tokenizer = transformers.BertForSequenceClassification(config).eval(), tiny.tokenizer(wrapped=True)
    texts, draw = list(dict.fromkeys(tiny.sentences(400))), random.Random(0)
    with torch.no_grad():
        module.bert.encoder.layer[0].intermediate.dense.weight[:16] *= 0.1
        logits = module(**tokenizer(texts, return_tensors="pt", padding=True)).logits
        module.classifier.bias[1] -= (middle := (logits[:, 1] - logits[:, 0]).median())
    classes = (logits[:, 1] - logits[:, 0] > middle).tolist()
    labels = [config.id2label[each ^ (draw.random() < 0.1)] for each in classes]
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    pd.DataFrame({"text": texts, "label": labels}).to_csv(table := folder.with_name("reviews.csv"), index=False)
    return table


def test_both_runtimes_load_the_faster_classifier_at_the_accuracy_shown(lab, notebook):
    pytest.importorskip("onnxruntime")
    table = classifier_and_table(source := lab.folder / "sentiment")
    examples = prepared(source, table)
    widget = notebook.show("view = sw.Explorer('sentiment'); view")
    named(widget, "button", "faster").dblclick()
    upload_examples(widget, table)

    shown = accuracy(widget, "Accuracy in ONNX int8")
    told = export(widget, "fast-onnx")
    assert f"{accuracy_in_onnx_runtime(lab.folder / 'fast-onnx', examples):.1%}" == shown
    assert f"Accuracy {shown} ± " in told
    expect(figure(widget, "ONNX file")).to_have_text(
        f"{(lab.folder / 'fast-onnx/model.onnx').stat().st_size / 1000:.1f} kB"
    )

    named(widget, "combobox", "Runs in").select_option("torch")
    shown = accuracy(widget, "Accuracy")
    told = export(widget, "fast-torch")
    rows = held_out_rows(examples, table)
    dense, narrowed = (accuracy_in_pipeline(folder, rows) for folder in (source, lab.folder / "fast-torch"))
    assert f"{narrowed:.1%}" == shown != f"{dense:.1%}"
    assert f"(dense: {dense:.1%})" in told
    change = re.search(r"(\S+) ± \S+ from dense", figure(widget, "Accuracy").locator("..").inner_text())[1]
    assert float(change.replace("−", "-")) == pytest.approx(100 * (narrowed - dense), abs=0.051)
    expect(named(widget, "note", "Beside the dense model")).to_contain_text("of the answers stay the same")
    expect(named(widget, "group", "Python")).to_have_text('sw.Recipe(sparsity=0.5, pattern="structured")')
    expect(widget.get_by_role("alert")).to_have_count(0)
