"""Tables, texts and pictures as people save them give the clean result, or a message that names the cause."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import sparsewidgets as sw
from sparsewidgets import text_files
from sparsewidgets.tasks import pictures
from sparsewidgets.tasks.kinds.classifier import Classifier
from sparsewidgets.tasks.reading import Layout, json_files, read, spreadsheets
from tests.tasks import tiny

ROWS = [(f'{text}, "café"; good', str(number % 2)) for number, text in enumerate(tiny.sentences(12))]
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])
PANDAS_FORMS = ("records", "columns", "index", "split", "table", "values")


def table(rows=ROWS, header=("text", "label"), **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([header, *rows] if header else rows)
    return text.getvalue()


def rows_of(source, **options):
    return [(row.input, str(row.label)) for row in read(sw.Examples(source, **options), Classifier.layout).rows]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", table().encode()),
        ("semicolons.csv", table(delimiter=";").encode("cp1252")),
        ("mark.CSV", table(header=(" Text ", "LABEL")).encode("utf-8-sig")),
        ("wide.tsv", table(delimiter="\t").encode("utf-16")),
        ("old mac.csv", table(lineterminator="\r").encode()),
        ("bare quotes.tsv", "".join(f"{a}\t{b}\n" for a, b in [("sentence", "y"), *ROWS]).encode()),
        ("empty rows.csv", table([row for each in ROWS for row in (each, ("", ""), ())]).encode()),
        ("title.csv", ("Reviews of March,\n\n" + table()).encode()),
        ("title with a comma.csv", ("Reviews, March\n\n" + table()).encode()),
        ("short title.csv", ("Reviews\n" + table(delimiter=";")).encode()),
        ("no header.csv", table(header=None).encode()),
        ("other names.csv", table([(n, b, a) for n, (a, b) in enumerate(ROWS)], ("", "stars", "words")).encode()),
        ("lines.jsonl", "\n\n".join(json.dumps({"Text": a, "label": int(b)}) for a, b in ROWS).encode()),
        ("fenced.csv", f"```csv\n{table()}```".encode()),
        ("fenced", f"```json\n{FRAME.to_json(orient='records')}\n```".encode()),
        ("wrapped.json", json.dumps({"version": 1, "reviews": FRAME.to_dict("records")}).encode()),
        ("lists.json", json.dumps(FRAME.to_dict("list")).encode()),
        ("total.csv", table([*ROWS, ("Total:", 6)]).encode()),
        ("joined.csv", (table(ROWS[:6]) + table(ROWS[6:])).encode()),
        ("a list.jsonl", FRAME.to_json(orient="records").encode()),
        *((f"{form}.json", FRAME.to_json(orient=form, indent=2).encode()) for form in PANDAS_FORMS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_reads_as_the_clean_one(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert rows_of(tmp_path / name) == ROWS


def test_a_workbook_with_a_title_and_notes(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame(["About these reviews"]).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="March", startrow=2, startcol=1, index=False)
        book.sheets["March"]["A1"] = "Reviews of March"
    assert rows_of(tmp_path / "a.xlsx") == ROWS
    with pd.ExcelWriter(tmp_path / "a.xlsx", mode="a") as book:
        FRAME.to_excel(book, sheet_name="April")
    with pytest.raises(sw.Error, match=r"Which sheet .* 'March', 'April'"):
        rows_of(tmp_path / "a.xlsx")


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("later", [None, '"a quoted" word', 'it ends so"', '5" wide'])
@pytest.mark.parametrize("block", [1000, 2**20])
def test_a_stray_quote_loses_no_row(tmp_path, monkeypatch, delimiter, later, block):
    monkeypatch.setattr(spreadsheets, "_BLOCK", block)
    texts = [f"text number {number}" for number in range(400)]
    texts[100], texts[250] = '"never closed', later or texts[250]
    rows = [(text, str(number % 2)) for number, text in enumerate(texts)]
    (tmp_path / "a.csv").write_text("\n".join(map(delimiter.join, [("text", "label"), *rows])))
    assert rows_of(tmp_path / "a.csv") == rows


@given(st.lists(st.text("ab \"',;\n{]é", max_size=30), min_size=1, max_size=20), st.sampled_from(",;"))
@settings(max_examples=60, deadline=None, derandomize=True)
def test_what_csv_and_json_write_is_read_back_across_blocks(tmp_path_factory, texts, delimiter):
    folder = tmp_path_factory.getbasetemp()
    rows = [(f"{number} a {text} z", str(number % 2)) for number, text in enumerate(texts)]
    (folder / "a.csv").write_text(table(rows, delimiter=delimiter), "utf-8", newline="")
    (folder / "a.json").write_text(json.dumps([{"text": a, "label": b} for a, b in rows]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spreadsheets, "_BLOCK", 64)
        patch.setattr(json_files, "_BLOCK", 16)
        assert rows_of(folder / "a.csv", encoding="utf-8") == rows_of(folder / "a.json") == rows


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_very_long_text_is_read(tmp_path, name):
    rows = [("w1, w2\n" * 180_000 + "w3", "1"), *ROWS]
    lines = "\n".join(json.dumps({"text": a, "label": b}) for a, b in rows)
    (tmp_path / name).write_text(table(rows) if name == "a.csv" else lines, "utf-8")
    assert rows_of(tmp_path / name) == rows


def test_frames_named_columns_pairs_and_lines(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["Question", "gold"]).assign(answer=tiny.sentences(12, 1), guess="1")
    with pytest.raises(sw.Error, match=r"holds the texts\? .*'Question'.*text="):
        rows_of(frame)
    assert rows_of(frame, text="question") == ROWS
    with pytest.raises(sw.Error, match=r"no columns named 'gould'.*'gold'"):
        rows_of(frame, text="question", labels="gould")
    assert rows_of(frame, text="question", labels="GOLD") == ROWS
    assert rows_of(frame, text=["question", "answer"], labels="gold")[0][0] == (ROWS[0][0], frame["answer"][0])
    for name, head in (("lines.txt", ""), ("column.csv", "text\n")):
        (tmp_path / name).write_text(head + "w1, w2\n\nw3\nw4\n")
        assert [text for text, _ in rows_of(tmp_path / name)] == ["w1, w2", "w3", "w4"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text,label\n", "no rows"),
        ("a.csv", table().encode() + b"an unquoted, comma,1\n", "Line 14 of a.csv has 3 cells"),
        ("a.jsonl", b'{"text": "w1"}\n{"text": \n', "Line 2 of a.jsonl is not JSON"),
        ("a.csv", bytes(range(256)) * 4, "is not text"),
        ("a.json", b'[{"text": "w1"},\n', "ends in line 2, before its list does"),
        ("a.csv", b"label\n0\n1\n", "Which column of a.csv holds the texts"),
        ("a.parquet", b"PAR1", "Cannot read a.parquet as Parquet"),
        ("a.csv.gz", b"", "Unpack it"),
        ("a.conll", b"Ann B-PER\nleft\nus O\n", "Line 2 of a.conll has not the 2 fields"),
        ("a.xlsx", b"PK", "Cannot read a.xlsx as an Excel workbook"),
    ],
)
def test_a_broken_table_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(sw.Error, match=message):
        rows_of(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_text_in_pieces_is_the_whole_text_cut_between_words(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_files, "_PIECE", 402)
    text = "\n".join(f"Le café numéro {number} était déjà fermé à côté." for number in range(99))
    (tmp_path / "a.txt").write_text(text, encoding)
    found = list(text_files.pieces(tmp_path / "a.txt"))
    assert "".join(found) == text
    assert [word for piece in found for word in piece.split()] == text.split()


@pytest.mark.parametrize("rare", ["纲刮癌拎", "Bena 👨\u200d🔬 ✅", "é"])
def test_utf8_with_few_unusual_letters_is_never_taken_for_another_encoding(tmp_path, rare):
    text = f"one long string of cliches\nthe notion of doing what the title implies {rare}\n" + "a plain line\n" * 9
    (tmp_path / "a.txt").write_text(text, "utf-8")
    assert "".join(text_files.pieces(tmp_path / "a.txt")) == text


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [("gbk", ["这是一个很好的电影", "我非常喜欢"]), ("cp1251", ["Это очень хороший фильм", "мне нравится"])],
)
def test_the_encodings_of_other_scripts_are_detected(tmp_path, encoding, texts):
    (tmp_path / "a.csv").write_text("\n".join(["text", *texts]), encoding)
    assert [text for text, _ in rows_of(tmp_path / "a.csv")] == texts


@pytest.mark.parametrize("before", [text_files.HEAD - 1, text_files.HEAD + 9], ids=["cut in two", "after the head"])
def test_utf8_may_have_its_first_accent_anywhere(tmp_path, before):
    text = ("plain words " * 9000)[:before] + "é au lait"
    (tmp_path / "a.txt").write_text(text, "utf-8")
    assert "".join(text_files.pieces(tmp_path / "a.txt")) == text


@pytest.mark.parametrize("name", ["lines.txt", "column.csv"])
@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "w1 w2 café good"), ("utf-8", "\x1b[1m*\x1b[0m hi")])
def test_a_named_encoding_is_used_where_detection_errs(tmp_path, name, encoding, text):
    lines = [f"{text} {number}" for number in range(5)]
    (tmp_path / name).write_text("\n".join(lines), encoding)
    examples = sw.Examples(tmp_path / name, test=tmp_path, encoding=encoding)
    assert rows_of(tmp_path / name, encoding=encoding) == [(line, "None") for line in lines]
    if name == "lines.txt":
        [document] = read(examples.test, Layout(running_text=True)).rows
        assert document.input == "\n".join(lines)
    with pytest.raises(sw.Error, match=r"encoding must name .* not 'windows'"):
        sw.Examples(tmp_path / name, encoding="windows")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [("cp1252", ["café"]), ("gbk", ["这个电影很好", "我非常喜欢"]), ("cp1250", ["dziękuję", "świetny", "zły", "Łódź"])],
)
@pytest.mark.parametrize("before", [0, 6000])
def test_an_encoding_is_told_by_its_accents_wherever_they_are(tmp_path, encoding, words, before):
    text = "plain words\n" * before + "".join(
        f"{word} is what they said of it\n" + "and so on\n" * 20 for word in words
    )
    (tmp_path / "a.txt").write_text(text, encoding)
    assert "".join(text_files.pieces(tmp_path / "a.txt")) == text


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_bytes_that_do_not_decode_are_named_by_their_line(tmp_path, name):
    (tmp_path / name).write_bytes('{"text": "déjà vu"}\n'.encode() * 9000 + b'{"text": "caf\xe9"}')
    with pytest.raises(sw.Error, match=r"Line 9,001 of .* not utf-8.*encoding="):
        rows_of(tmp_path / name)


def test_photos_of_every_kind_become_upright_rgb(tmp_path):
    pixels = np.zeros((16, 32), np.uint8)
    pixels[:, :16] = 255
    grey, turned = Image.fromarray(pixels), Image.Exif()
    turned[0x0112] = 6
    grey.save(tmp_path / "grey.png")
    grey.convert("CMYK").save(tmp_path / "cmyk.jpg")
    grey.rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=turned)
    Image.merge("LA", [Image.new("L", grey.size), Image.fromarray(255 - pixels)]).save(tmp_path / "transparent.png")
    Image.fromarray(pixels.astype(np.uint16) * 247 + 2550).save(tmp_path / "deep.png")
    found = [np.asarray(pictures.upright_rgb(path, "")) for path, _ in rows_of(tmp_path)]
    assert [abs(each.astype(int) - pixels[..., None]).max() < 12 for each in found] == [True] * 5


def test_a_picture_that_cannot_be_read_is_named(tmp_path):
    tiny.saved("vision", tmp_path / "model")
    (tmp_path / "photos").mkdir()
    for number in range(5):
        Image.new("RGB", (9, 9), (number, 0, 0)).save(tmp_path / f"photos/{number}.png")
    (tmp_path / "photos/broken.jpg").write_text("not a picture")
    with pytest.raises(sw.Error, match=r"Cannot read the picture .*broken\.jpg"):
        sw.plan(tmp_path / "model", sw.Recipe(), data=tmp_path / "photos")
