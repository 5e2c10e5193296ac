"""The way from a classifier and a table to a narrowed folder for `pipeline`, with the Explorer's own defaults.

Each step on screen is one function, so that a change of the screen is a change of that function.
"""

import random

import pandas as pd
import torch
import transformers
from playwright.sync_api import expect

import sparsewidgets as sw
from tests.tasks import tiny

from .explorer import figure, named


def upload_examples(widget, table):
    named(widget, "button", "Add examples…").click()
    widget.get_by_label("Examples to upload").set_input_files(table)
    expect(named(widget, "group", "Examples")).to_contain_text(table.name)


def narrow(widget):
    named(widget, "combobox", "Pattern").select_option("width")


def repair(widget):
    """Returns the accuracy on screen."""
    named(widget, "button", "Repair").click()
    expect(accuracy := figure(widget, "Accuracy, repaired")).to_contain_text("%")
    return accuracy.inner_text()


def export(widget, folder):
    """Returns what is said of the export."""
    named(widget, "button", "Export…").click()
    named(widget, "textbox", "Folder").fill(folder)
    named(widget, "button", "Save").click()
    expect(told := figure(widget, "Export")).to_contain_text("Saved")
    return told.inner_text()


def held_out_rows(source, table):
    """The one look inside, since no public call says which rows are held out."""
    examples = sw.plan(source, sw.Recipe(0), data=table).ranking.calibration.task.examples
    return pd.read_csv(table).set_index("text").loc[[each.input for each in examples.held_out_examples]].reset_index()


def accuracy_in_pipeline(folder, rows):
    answers = transformers.pipeline("text-classification", str(folder), trust_remote_code=False)(list(rows["text"]))
    return (rows["label"] == [answer["label"] for answer in answers]).mean()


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


def test_pipeline_loads_the_narrowed_classifier_at_the_accuracy_shown(lab, notebook):
    source, out = lab.folder / "sentiment", lab.folder / "narrow-sentiment"
    table = classifier_and_table(source)
    widget = notebook.show("view = sw.Explorer('sentiment'); view")
    upload_examples(widget, table)
    narrow(widget)
    shown = repair(widget)
    told = export(widget, out.name)

    rows = held_out_rows(source, table)
    dense, narrowed = (f"{accuracy_in_pipeline(folder, rows):.1%}" for folder in (source, out))
    assert narrowed == shown != dense
    assert f"Accuracy {shown} ± " in told
    assert f"(dense: {dense})" in told
    assert transformers.AutoConfig.from_pretrained(out).intermediate_size == tiny.SIZES["intermediate_size"] // 2
    expect(widget.get_by_role("alert")).to_have_count(0)
