"""A large source gives a seeded sample of all of it, in bounded memory, and repeats count once."""

import json
import random
import tracemalloc

import pandas as pd
import pytest

import sparsewidgets as sw
from sparsewidgets.tasks.kinds.classifier import Classifier
from sparsewidgets.tasks.prepared import prepare
from sparsewidgets.tasks.reading import Layout, read, sampling, tables
from tests.tasks import tiny

SORTED = pd.DataFrame({"text": [f"text number {n}" for n in range(2000)], "label": [0] * 1000 + [1] * 1000})
SOURCES = {
    "a.csv": lambda path: SORTED.to_csv(path, index=False),
    "lines.csv": lambda path: SORTED.assign(text=SORTED["text"] + "\nmore" * 7).to_csv(path, index=False),
    "a.jsonl": lambda path: SORTED.to_json(path, orient="records", lines=True),
    "a.json": lambda path: SORTED.to_json(path, orient="records"),
    "a.parquet": lambda path: SORTED.to_parquet(path, row_group_size=700),
    "a.xlsx": lambda path: SORTED.to_excel(path, index=False),
    "a.train": lambda path: path.write_text("".join(f"__label__{b} {a}\n" for a, b in SORTED.to_numpy())) and None,
    "frame": lambda _: SORTED,
    "records": lambda _: SORTED.to_dict("records"),
    "dataset": lambda _: pytest.importorskip("datasets").Dataset.from_pandas(SORTED),
    "stream": lambda _: SOURCES["dataset"](None).to_iterable_dataset(),
}


def contents(source, layout=Classifier.layout, **options):
    return read(sw.Examples(source, **options), layout)


@pytest.mark.parametrize("name", SOURCES)
def test_a_sorted_source_is_sampled_from_end_to_end(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sampling, "MAX_ROWS", 200)
    made = SOURCES[name](tmp_path / name)
    source = tmp_path / name if made is None else made
    found, again, other = (contents(source, seed=seed) for seed in (0, 0, 1))
    numbers = [[int(row.input.split()[2]) for row in each.rows] for each in (found, again, other)]
    assert (len(found.rows), found.total, found.columns) == (200, 2000, "text in “text”, labels in “label”")
    assert numbers[0] == numbers[1] != numbers[2]
    assert all(30 < sum(number // 500 == quarter for number in numbers[0]) < 70 for quarter in range(4))
    assert [int(row.label) for row in found.rows] == [number // 1000 for number in numbers[0]]


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_listed_labels_follow_their_rows_into_the_sample(tmp_path, monkeypatch, name):
    monkeypatch.setattr(sampling, "MAX_ROWS", 50)
    SORTED[["text"]].to_csv(tmp_path / name, index=False, header=name == "a.csv")
    rows = contents(tmp_path / name, labels=list(range(2000))).rows
    assert len(rows) == 50
    assert all(row.input == f"text number {row.label}" for row in rows)


def test_long_rows_are_fewer_and_as_likely_as_short_ones(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_BYTES", 10**6)
    kept, total = sampling.sampled((" " * 10 ** (n % 2 * 4) for n in range(5000)), lambda _, text: text, seed=0)
    assert total == 5000
    assert 0.9e6 < sum(map(len, kept)) < 1e6
    assert 0.4 < sum(len(text) == 1 for text in kept) / len(kept) < 0.6


def test_json_lines_with_another_key_in_each_row_take_memory_in_proportion(tmp_path):
    lines = (json.dumps({"text": f"text number {n}", f"key{n}": 1}) for n in range(3000))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    contents(tmp_path / "a.jsonl", labels=False)  # so that no import is counted
    tracemalloc.start()
    try:
        found, peak = contents(tmp_path / "a.jsonl"), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(found.rows), found.columns) == (3000, "text in “text”")
    assert peak < 10**7  # a cell for every key in every row would take 72 MB


def test_too_large_a_source_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "huge.txt").open("w") as file:
        file.truncate(10**11)
    with pytest.raises(sw.Error, match=r"100\.0 GB in huge\.txt, and the limit is 4 GB"):
        contents(tmp_path / "huge.txt")
    monkeypatch.setattr(tables, "MAX_STREAMED_ROWS", 99)
    with pytest.raises(sw.Error, match=r"more than 99 rows.*take\("):
        contents(SOURCES["stream"](None))


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    tiny.saved("causal", folder := tmp_path_factory.mktemp("causal"))
    return sw.load(folder)


@pytest.mark.parametrize("sentences", [1500, 12000], ids=["short", "long"])
def test_windows_come_from_all_of_a_running_text(tmp_path, writer, sentences):
    texts = tiny.sentences(sentences, lengths=(8, 8))
    halves = [text.replace("bad", "good") for text in texts[::2]], [text.replace("good", "bad") for text in texts[1::2]]
    (tmp_path / "a.txt").write_text("\n".join(halves[0] + halves[1]))
    found = prepare(sw.Examples(tmp_path / "a.txt"), writer)
    good, bad = found.encoder.processor.own.convert_tokens_to_ids(["good", "bad"])
    for batches in (found.held_out, found.calibration):
        windows = [row for batch in batches for row in batch[0]["input_ids"].tolist()]
        assert min(sum(word in window for window in windows) for word in (good, bad)) >= len(windows) // 6
        assert sum(len(window) == 64 for window in windows) >= 31


@pytest.mark.parametrize("files", [1, 5, 40])
@pytest.mark.parametrize("words", [3000, 300, 20], ids=["long", "short", "tiny"])
def test_a_running_text_holds_out_whole_articles(tmp_path, writer, words, files):
    draw = random.Random(0)  # each of 40 articles has a word of its own
    for article in range(40):
        with (tmp_path / f"{article * files // 40}.txt").open("a") as file:
            file.writelines(f"{draw.choice([0, 1, 2 + article])} " for _ in range(words))
    found = prepare(sw.Examples(tmp_path, processor=lambda own: list(map(int, own.split()))), writer)
    held, fitted = (
        {word for batch in part for word in batch[0]["input_ids"].flatten().tolist() if word > 1}
        for part in (found.held_out, found.calibration)
    )
    assert len(held) >= 8
    assert len(held & fitted) <= len(held) / 3


@pytest.mark.parametrize(("different", "times"), [(100, 10), (20, 50)])
def test_repeats_count_once(tmp_path, writer, different, times):
    texts = tiny.sentences(different, lengths=(8, 8))
    tiny.saved("classifier", tmp_path)
    assert sw.plan(tmp_path, sw.Recipe(0.5), data=texts * times).measure().examples == different // 5
    (tmp_path / "a.txt").write_text("".join(f"{text}\n" for text in texts) * times)
    assert [row.input.splitlines() for row in contents(tmp_path / "a.txt", Layout(running_text=True)).rows] == [texts]
