"""A column of labels becomes the model's classes by one rule."""

import pytest
import torch
import transformers

import sparsewidgets as sw
from sparsewidgets.tasks.kinds.classifier import Classifier
from sparsewidgets.tasks.reading import read, with_class_ids
from tests.tasks import tiny

MOODS, STARS = {0: "NEGATIVE", 1: "POSITIVE"}, {n: str(n + 1) for n in range(5)}


def ids(labels, names, **options):
    examples = sw.Examples(tiny.sentences(len(labels)), labels=labels, **options)
    return [row.label for row in with_class_ids(read(examples, Classifier.layout, names).rows, names)]


@pytest.mark.parametrize(
    ("labels", "names", "classes", "expected"),
    [
        ([0, 1, 2, 3, 4], STARS, None, [0, 1, 2, 3, 4]),
        (["1", "2", "5.0"], STARS, None, [0, 1, 4]),
        ([1, 4], STARS, {1: "1", 4: "4"}, [0, 3]),
        ([1, 4], STARS, {1: 1, 4: 4}, [1, 4]),
        (["0", 4.0, 2], MOODS, {"0": "negative", "4": "positive", "2": None}, [0, 1]),
        (["True", "FALSE", True], MOODS, None, [1, 0, 1]),
        (["True", False], {0: "true", 1: "false"}, None, [0, 1]),
        (["1E+00", "0.000000000000000000e+00", "1,0", " +1 "], MOODS, None, [1, 0, 1, 1]),
        (torch.tensor([7, 0]), {}, None, [7, 0]),
        (["crane", "tinca tinca"], {0: "tench, Tinca tinca", 1: "crane", 2: "hoist, crane"}, None, [1, 0]),
    ],
)
def test_labels_become_ids(labels, names, classes, expected):
    assert ids(labels, names, classes=classes) == expected


@pytest.mark.parametrize(
    ("labels", "names", "classes", "message"),
    [
        ([0, 4], MOODS, None, r'label 4 of item 2.*classes=, as in \{"0": "NEGATIVE", "4": "POSITIVE"\}'),
        ([1, 2, 3, 4], STARS, None, "may be the ids of the model's classes or their names.*classes="),
        ([0, 5], STARS, None, "label 5 of item 2"),
        ([0, 0.5], MOODS, None, r"label 0\.5 of item 2"),
        ([0, 4], MOODS, {0: 0}, "classes= has no entry for the label 4 of item 2"),
        ([0, 4], MOODS, {0: 0, 4: "great"}, "label 'great' of item 2"),
        ([0, 4], MOODS, {0: 0, 4: 7}, "classes= gives the id 7"),
        ([0, 4], MOODS, ["bad", "good"], "classes maps each label to a class"),
    ],
)
def test_labels_that_do_not_fit_name_the_way_on(labels, names, classes, message):
    with pytest.raises(sw.Error, match=message):
        ids(labels, names, classes=classes)


@torch.no_grad()
def test_a_llama_classifier_without_a_pad_token_is_measured():
    module = transformers.LlamaForSequenceClassification(transformers.LlamaConfig(**tiny.TEXT_SIZES, **tiny.CLASSES))
    tokenizer, texts = tiny.tokenizer(wrapped=False), tiny.sentences(12, 1, (5, 5))
    test = sw.Examples(texts, labels=[0, 4] * 6, classes={0: "negative", 4: "positive"})
    plan = sw.plan(module.eval(), sw.Recipe(0), data=sw.Examples(tiny.sentences(9), test=test, processor=tokenizer))
    predicted = torch.cat([module(**tokenizer(text, return_tensors="pt")).logits.argmax(1) for text in texts])
    assert plan.measure() == pytest.approx(float((predicted == torch.arange(12) % 2).float().mean()))
    assert module.config.pad_token_id is None
