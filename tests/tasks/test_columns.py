"""The right columns are found, or asked for, and each kind of task gets its records."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sparsewidgets as sw
from sparsewidgets.tasks.description import as_examples
from sparsewidgets.tasks.kinds.classifier import Classifier
from sparsewidgets.tasks.reading import Layout, read, with_class_ids
from tests.tasks import tiny

TEXTS, OTHERS, IDS = tiny.sentences(12), tiny.sentences(12, 1), [0, 1] * 6
MOODS, NAMES = {0: "NEGATIVE", 1: "POSITIVE"}, ["negative", "positive"] * 6
TOPICS = ["books", "books", "films"] * 4
NOISE = {f"extra {n}": [(row * n) % 3 for row in range(12)] for n in range(1, 14)}


def found(source, records="texts", classes=None, **options):
    layout = Classifier.layout if records == "texts" else Layout(records=records)
    return read(sw.Examples(source, **options), layout, classes)


def rows(*arguments, **options):
    return [(row.input, row.label) for row in found(*arguments, **options).rows]


@pytest.mark.parametrize(
    ("table", "text", "label"),
    [
        ({"tweet": TEXTS, "source": ["Twitter for iPhone", "Web App"] * 6, "label": IDS}, "“tweet”", "label"),
        ({"words": TEXTS, "source": [f"https://a.b/{n}" for n in range(12)], "label": IDS}, "“words”", "label"),
        ({"story": TEXTS, "author": [f"Ann B{letter}" for letter in "abcdefghijkl"], "y": IDS}, "“story”", "y"),
        ({"text": TEXTS, "gold": IDS, "category": TOPICS}, "“text”", "gold"),
        ({"text": TEXTS, **NOISE, "verdict": NAMES}, "“text”", "verdict"),
        ({"text": TEXTS, "sentiment": IDS, "predicted": NAMES[::-1]}, "“text”", "sentiment"),
        ({"text": TEXTS, "label": IDS[::-1], "label_text": NAMES}, "“text”", "label_text"),
        ({"text": TEXTS, "split": ["train"] * 12, "stars": IDS}, "“text”", "stars"),
        ({"idx": range(12), "question": TEXTS, "sentence": OTHERS, "label": IDS}, "“question” and “sentence”", "label"),
        ({"句子": [f"这是很好的电影{n}" for n in range(12)], "标签": IDS}, "“句子”", "标签"),
    ],
)
def test_columns_are_told_by_their_contents_and_names(table, text, label):
    assert found(pd.DataFrame(table), classes=MOODS).columns == f"text in {text}, labels in “{label}”"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"title": TEXTS, "story": OTHERS, "label": IDS}, "texts.*'title', 'story' with text="),
        ({"id": [f"a{n}f" for n in range(12)], "key": [f"{n}/x" for n in range(12)]}, "texts.*with text="),
        ({"text": TEXTS, "human": IDS, "category": TOPICS}, "labels.*'category', 'human' with labels="),
        ({"text": TEXTS, "first": NAMES, "second": NAMES[::-1]}, "labels.*'first', 'second' with labels="),
    ],
)
def test_two_plausible_readings_are_a_question(table, message):
    with pytest.raises(sw.Error, match=f"Which column of the table holds the {message}"):
        found(pd.DataFrame(table), classes=MOODS)


def test_labels_can_be_turned_off():
    assert rows(pd.DataFrame({"text": TEXTS, "label": IDS}), labels=False) == [(text, None) for text in TEXTS]


def test_lists_of_records_and_of_tuples_are_examples_and_batches_are_not():
    records, expected = (
        pd.DataFrame({"text": TEXTS, "label": IDS}).to_dict("records"),
        list(zip(TEXTS, IDS, strict=True)),
    )
    for data in (records, expected):
        assert [(row.input, row.label) for row in read(as_examples(data), Classifier.layout).rows] == expected
    named = list(zip(TEXTS, NAMES, strict=True))
    assert rows(named, classes=MOODS) == named
    assert as_examples([{"input_ids": sw.demo.data()[1], "text": TEXTS}]) is None


def test_fasttext_labels_leave_the_text(tmp_path):
    (tmp_path / "a.txt").write_text("__label__positive some text\nmore text __label__negative\n")
    assert rows(tmp_path / "a.txt") == [("some text", "positive"), ("more text", "negative")]
    (tmp_path / "a.txt").write_text("__label__a __label__b some text\n__label__b , more text\n")
    assert rows(tmp_path / "a.txt", "several") == [("some text", ("a", "b")), ("more text", ("b",))]
    with pytest.raises(sw.Error, match=r"a\.txt has columns or labels\. Pass it alone"):
        rows([tmp_path / "a.txt"] * 2)


def test_class_folders_of_texts_beside_a_readme(tmp_path):
    (tmp_path / "README.md").write_text("# Reviews\nThey are sorted into folders.")
    for number, (text, name) in enumerate(zip(TEXTS, NAMES, strict=True)):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / f"{number}.txt").write_text(f"{text}\nand a second line\n")
    expected = [(f"{text}\nand a second line", name) for text, name in zip(TEXTS, NAMES, strict=True)]
    assert sorted(rows(tmp_path)) == sorted(expected)
    assert len(read(sw.Examples(tmp_path), Layout(running_text=True)).rows) == 12


def test_a_dataset_that_numbers_its_classes_otherwise_is_read_by_their_names(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=NAMES[1::-1]))
    dataset = datasets.Dataset.from_dict({"text": TEXTS, "label": [*IDS[:-1], -1]}, features)
    dataset.to_parquet(tmp_path / "a.parquet")
    for source in (dataset, dataset.with_format("torch"), dataset.to_iterable_dataset(), tmp_path / "a.parquet"):
        assert [row.label for row in with_class_ids(found(source, classes=MOODS).rows, MOODS)] == IDS[:0:-1]
    assert [label for _, label in rows(dataset, classes={0: "LABEL_0", 1: "LABEL_1"})] == IDS[:-1]
    with pytest.raises(sw.Error, match=r"Pass one, as in dataset\['train'\]"):
        as_examples(datasets.DatasetDict(train=dataset))


def test_a_column_of_pictures():
    Image.new("RGB", (4, 4), "red").save(file := io.BytesIO(), "PNG")
    contents = found([{"image": {"bytes": file.getvalue(), "path": None}, "label": n} for n in IDS])
    assert (contents.modality, [row.label for row in contents.rows]) == ("pictures", IDS)
    assert contents.rows[0].input.getpixel((0, 0)) == (255, 0, 0)


WORDS = [(("Ann", "met", "#", "Bo"), ("B-PER", "O", "O", "B-PER")), (("She", '"', "left"), ("O", "O", "O"))]


@pytest.mark.parametrize(
    ("name", "start", "line"),
    [
        ("a.conll", "", "{word} {tag}"),
        ("train.txt", "-DOCSTART- -X- -X- O\n\n", "{word} NN I-NP {tag}"),
        ("a.tsv", "# id = 1\n", "{number}\t{word}\t{tag}"),
        ("a.conllu", "# text = Ann\n1-2" + "\t_" * 9 + "\n", "{number}\t{word}\t_\t{tag}" + "\t_" * 6),
    ],
)
def test_conll(tmp_path, name, start, line):
    sentences = (
        "\n".join(line.format(number=n, word=word, tag=tag) for n, (word, tag) in enumerate(zip(*each, strict=True), 1))
        for each in WORDS
    )
    (tmp_path / name).write_text(start + "\n\n".join(sentences))
    assert rows(tmp_path / name, "words") == WORDS
    assert rows(tmp_path / name, "words", labels=False) == [(" ".join(words), None) for words, _ in WORDS]
    assert rows(tmp_path / name, "pairs") == [(" ".join(words), None) for words, _ in WORDS]


@pytest.mark.parametrize("kind", [list, np.array])
def test_words_and_tags_as_lists_in_a_table(tmp_path, kind):
    records = [
        {"tokens": kind(words), "pos_tags": kind([7] * len(words)), "ner_tags": kind(tags)} for words, tags in WORDS
    ]
    pd.DataFrame(records).to_csv(tmp_path / "a.csv")
    assert rows(pd.DataFrame(records), "words") == rows(tmp_path / "a.csv", "words") == WORDS
    assert rows(tmp_path / "a.csv", "words", labels="pos_tags")[1][1] == (7, 7, 7)
    with pytest.raises(sw.Error, match="1 tags for the 2 words of item 1"):
        rows([["Ann", "left"]], "words", labels=[["O"]])


def test_squad_gives_answers_and_pairs(tmp_path):
    asked = [{"id": "1", "question": "Who left?", "answers": [{"text": "Ann", "answer_start": 0}] * 2}]
    asked.append({"id": "2", "question": "Who came?", "answers": [], "is_impossible": True})
    squad = {"version": "2", "data": [{"title": "A", "paragraphs": [{"context": "Ann left early.", "qas": asked}]}]}
    (tmp_path / "a.json").write_text(json.dumps(squad))
    expected = [(("Who left?", "Ann left early."), ("Ann",)), (("Who came?", "Ann left early."), ())]
    flat = [{"question": q, "context": c, "answers": {"text": list(a), "answer_start": [0]}} for (q, c), a in expected]
    pd.DataFrame(flat).to_csv(tmp_path / "a.csv", index=False)
    for source in (tmp_path / "a.json", flat, tmp_path / "a.csv"):
        assert rows(source, "answers") == expected
        assert rows(source, "pairs") == [(pair, None) for pair, _ in expected]
    with pytest.raises(sw.Error, match="needs a question and its context"):
        rows(TEXTS, "answers")


def test_pairs_with_scores_and_triplets():
    pairs = list(zip(TEXTS, OTHERS, strict=True))
    scored = pd.DataFrame({"n": range(12), "a": TEXTS, "b": OTHERS, "likeness": ["0,5", "4"] * 6})
    assert rows(scored, "pairs") == list(zip(pairs, [0.5, 4.0] * 6, strict=True))
    assert len(rows(scored.assign(b=["", *OTHERS[1:]]), "pairs")) == 11
    triplets = pd.DataFrame({"anchor": TEXTS, "positive": OTHERS, "negative": TEXTS[::-1]})
    assert rows(triplets, "pairs") == rows(triplets.to_numpy().tolist(), "pairs") == [(pair, None) for pair in pairs]
    with pytest.raises(sw.Error, match=r"comma in '1,250' of row 1 .* with points"):
        rows(scored.assign(likeness="1,250"), "pairs")


def test_numbers_follow_the_models_order():
    table = pd.DataFrame({"text": TEXTS, "arousal": 0.5, "year": 2020, "Valence": IDS})
    expected = [(text, (float(n), 0.5)) for text, n in zip(TEXTS, IDS, strict=True)]
    assert rows(table, "numbers", {0: "valence", 1: "arousal"}) == expected
    assert rows(table, "numbers", MOODS, labels=["valence", "arousal"]) == expected
    assert rows(TEXTS, "numbers", MOODS, labels=np.array([label for _, label in expected])) == expected
    with pytest.raises(sw.Error, match="with labels=, or a list of 2"):
        rows(table, "numbers", MOODS)


@pytest.mark.parametrize(
    "columns",
    [
        {"labels": [["joy", "anger"], [], ["fear"]]},
        {"labels": ["joy, anger", "", "fear"]},
        {"labels": ["[0, 2]", "[]", "[1]"]},
        {"labels": [[1, 0, 1], [0, 0, 0], [0, 1, 0]]},
        {"anger": [1, 0, 0], "fear": [False, False, True], "joy": ["1.0", "", "0"], "unclear": [0, 1, 0]},
    ],
)
def test_several_classes(columns):
    names = {0: "joy", 1: "fear", 2: "anger"}
    contents = found(pd.DataFrame({"text": TEXTS[:3], **columns}), "several", names)
    assert [row.label for row in with_class_ids(contents.rows, names)] == [(0, 2), (), (1,)]
