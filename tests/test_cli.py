import os
import subprocess
import sys

import nbformat
import pytest
import torch
from nbformat.sign import NotebookNotary

from sparsewidgets import cli
from tests.tasks import tiny


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Runs `sparsewidgets lab` up to the start of the server, and returns the server's command."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    started = []
    monkeypatch.setattr(os, "execv", lambda program, command: None)
    monkeypatch.setattr(subprocess, "call", lambda command: started.append(command) or 0)
    return lambda *words: cli.main(["lab", *words]) or started[-1]


def test_help_loads_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sparsewidgets", "--help"], capture_output=True, text=True
    )
    assert "summary" in done.stdout
    assert "numpy" not in done.stderr


def test_summary_prints_the_table_and_keeps_names_from_steering_the_terminal(tmp_path, capsys):
    torch.save({"\x1b[2Jfc.weight": torch.eye(30, 40)}, tmp_path / "m.pt")
    assert cli.main(["summary", str(tmp_path / "m.pt")]) == 0
    printed = capsys.readouterr().out
    assert printed.splitlines()[1].split()[:6] == ["?[2Jfc.weight", "linear", "30x40", "float32", "1200", "1170"]
    assert cli.main(["summary", str(tmp_path / "none.pt")]) == 1
    assert "no file" in capsys.readouterr().err


def test_summary_takes_a_subfolder_and_a_variant(tmp_path, capsys):
    (tmp_path / "unet").mkdir()
    for name in ("x", "x.fp16"):
        torch.save({f"{name}.weight": torch.eye(2)}, tmp_path / f"unet/{name}.bin")
    assert cli.main(["summary", str(tmp_path), "--subfolder", "unet", "--variant", "fp16"]) == 0
    assert "x.fp16.weight" in capsys.readouterr().out


def test_lab_adds_missing_lessons_and_keeps_edited_ones(lab, tmp_path):
    start = tmp_path / "sparsewidgets-course/00-quick-start.ipynb"
    assert lab("--", "--no-browser")[-2:] == ["--no-browser", str(start)]
    original = start.read_bytes()
    start.write_text("my work")
    lab()
    assert start.read_text() == "my work"
    start.unlink()
    lab()
    assert start.read_bytes() == original


def test_lab_opens_a_model_with_its_examples(lab, tmp_path):
    tiny.saved("causal", tmp_path / "model")
    (tmp_path / "my 'notes'.txt").write_text(" ".join(tiny.sentences(20)))
    opened, names = lab("model", "--data", "my 'notes'.txt")[-1], {}
    assert opened != lab("model")[-1]
    exec(nbformat.read(opened, 4).cells[1].source, names)
    assert names["view"].plan.measure().name == "Perplexity"
    names["view"].close()
    assert lab("model", "--data", "missing.txt") == lab("--data", "my 'notes'.txt") == 1


def test_lab_opens_a_model_whatever_its_name(lab, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        torch.save({"fc.weight": torch.eye(4)}, tmp_path / folder / "it's é.pt")
    first, other, again = (lab(f"{folder}/it's é.pt")[-1] for folder in "aba")
    assert first == again != other
    notebook, names = nbformat.read(first, 4), {}
    nbformat.validate(notebook)
    exec(notebook.cells[1].source, names)
    assert names["view"].plan.total == 16
    assert lab("missing/model.pt") == 1


def test_lab_trusts_the_lessons_as_shipped_so_that_their_widgets_outlive_a_reload(lab, tmp_path):
    (folder := tmp_path / "sparsewidgets-course").mkdir()
    foreign = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1")])
    nbformat.write(foreign, folder / "09-repair.ipynb")
    lab()
    notary = NotebookNotary()
    untrusted = [path.name for path in folder.glob("*.ipynb") if not notary.check_signature(nbformat.read(path, 4))]
    assert untrusted == ["09-repair.ipynb"]


def test_the_quick_start_is_trusted_once_its_first_cell_has_run(lab, tmp_path):
    """So it is for a copy that nothing has signed, as in a clone."""
    lab()
    notebook = nbformat.read(tmp_path / "sparsewidgets-course/00-quick-start.ipynb", 4)
    next(cell for cell in notebook.cells if cell.cell_type == "code").metadata.trusted = True
    assert NotebookNotary().check_cells(notebook)


def test_the_command_takes_the_options_that_its_errors_name(tmp_path, capsys):
    tiny.saved("classifier", tmp_path / "model")
    rows = [f"{text} café,{text},{4 * (len(text) % 2)}\n" for text in tiny.sentences(40)]
    (tmp_path / "data.csv").write_text("first,second,stars\n" + "".join(rows), "cp1252")
    command = ["compress", "--text", "first", "--text", "second", str(tmp_path / "model"), "--labels", "stars"]
    command += ["--data", str(tmp_path / "data.csv"), "--out", str(tmp_path / "out"), "--bound", "100%", "--encoding"]
    for encoding, flag in (("utf-8", "--encoding"), ("cp1252", "--classes")):
        assert cli.main([*command, encoding]) == 1
        assert flag in capsys.readouterr().err
    assert cli.main([*command, "cp1252", "--classes", '{"0": "negative", "4": 1}']) == 1
    printed = capsys.readouterr()
    assert "The dense model itself has" in printed.err
    assert all(each in printed.out for each in ("“first”", "“second”", "“stars”", "40 rows"))
