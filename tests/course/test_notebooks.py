"""The committed notebooks as files, and the tools that refresh and test them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat import v4

from sparsewidgets.cli import main

ROOT = Path(__file__).parents[2]
COURSE = ROOT / "notebooks"
NOTEBOOKS = sorted(COURSE.glob("*.ipynb"))
WIDGETS = r"sw\.(?:Explorer|Inspector|ScalerLab|TrainingLab|RunViewer)\("


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def run(folder, *arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=folder, capture_output=True, encoding="utf-8")


def nbval(folder):
    return run(folder, "-m", "pytest", "--nbval", "--nbval-current-env", "-rA", "--color=no").stdout


def refresh(folder):
    return run(folder, ROOT / "scripts/refresh_notebooks.py", ".")


@pytest.fixture
def folder(tmp_path):
    """A lecturer's copy of the course, without the lessons."""
    shutil.copytree(COURSE, tmp_path, ignore=shutil.ignore_patterns("*.ipynb", "__pycache__"), dirs_exist_ok=True)
    return tmp_path


def test_the_course_is_whole_and_only_lesson_8_needs_the_network():
    assert [int(path.name[:2]) for path in NOTEBOOKS] == list(range(12))
    assert [path for path in NOTEBOOKS if nbformat.read(path, 4).metadata.get("needs_network")] == [NOTEBOOKS[8]]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_fit_to_publish(path):
    text, code = path.read_text(encoding="utf-8"), cells(path, "code")
    nbformat.validate(nbformat.read(path, 4))
    assert path.stat().st_size < 500_000
    assert "application/vnd.jupyter.widget" not in text
    # nbval compares nothing in a cell that was saved without a count, or that is marked to be ignored.
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "nbval" not in text.lower()

    outputs = [output for cell in code for output in cell.outputs]
    assert [output for output in outputs if output.get("name") == "stderr" or "✗" in output.get("text", "")] == []
    widgets = [cell for cell in code if re.search(WIDGETS, cell.source)]
    assert widgets
    assert all("image/png" in cell.outputs[0].data for cell in widgets)
    assert all((COURSE / link).exists() for link in re.findall(r"\]\(([^)]+\.ipynb)\)", text))


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_each_exercise_is_unsolved_and_has_a_folded_solution(path):
    exercise = r'check\("(\d+\.\d)"'
    prose = "\n".join(cell.source for cell in cells(path, "markdown"))
    asked = [cell for cell in cells(path, "code") if re.search(exercise, cell.source)]
    solved = re.findall(exercise, "".join(re.findall(r"<details>.*?</details>", prose, re.DOTALL)))
    assert len(asked) >= 2
    assert solved == [re.search(exercise, cell.source)[1] for cell in asked]
    assert all(cell.outputs[0].text.startswith("Not answered yet.") for cell in asked)


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_an_answer_can_use_torch(path):
    assert any(re.search(r"^import torch\b", cell.source, re.MULTILINE) for cell in cells(path, "code"))


def test_a_wrong_pruning_count_fails_nbval(folder):
    """Lesson 2 up to its first count, on a core that prunes one weight too many from each layer."""
    lesson = nbformat.read(NOTEBOOKS[2], 4)
    code = [cell for cell in lesson.cells if cell.cell_type == "code"]
    counting = next(cell for cell in code if "weights pruned" in str(cell.outputs))
    fault = """
from sparsewidgets.pruning.ranking import Ranking
right = Ranking.look_up
Ranking.look_up = lambda *given: (right(*given)[0] + 1, right(*given)[1])
"""
    lesson.cells = [code[0], counting, v4.new_code_cell(fault), counting | {"id": "again"}]
    nbformat.write(nbformat.from_dict(lesson), folder / "lesson.ipynb")
    report = nbval(folder)
    assert "PASSED lesson.ipynb::Cell 1" in report
    assert "FAILED lesson.ipynb::Cell 3" in report
    assert "Cell 3: Cell outputs differ" in report


def test_a_lecturer_refreshes_and_tests_a_notebook(folder):
    sources = [
        "import random, socket, ipywidgets\nipywidgets.IntSlider()",
        "print(f'accuracy ≈ {random.random():.9f} of 497')",
        "print(f'accuracy {random.random():.9f} of 497')",
        "socket.getaddrinfo('127.0.0.1', 0) and None",
    ]
    solution = "<details>\n<summary>Solution</summary>\n\n```python\nprint({!r})\n```\n</details>"
    solutions = [v4.new_markdown_cell(solution.format(verdict)) for verdict in ("✓ Correct.", "✗ Add the biases.")]
    path = folder / "mine.ipynb"
    nbformat.write(v4.new_notebook(cells=[*map(v4.new_code_cell, sources), *solutions], metadata={"widgets": {}}), path)

    assert refresh(folder).returncode == 0
    assert "widgets" not in nbformat.read(path, 4).metadata
    assert list(cells(path, "code")[0].outputs[0].data) == ["text/plain"]
    report = nbval(folder)
    assert re.findall(r"^FAILED mine.ipynb::(\w+ \d)", report, re.MULTILINE) == ["Cell 2", "Cell 3", "Solution 2"]
    assert "must run offline" in report
    assert "4 passed" in report


def test_refreshing_leaves_alone_what_fails_or_grows_too_large(folder):
    for name, source in {"failing": "1 / 0", "large": "print(*range(100_000), sep='\\n')"}.items():
        nbformat.write(v4.new_notebook(cells=[v4.new_code_cell(source)]), folder / f"{name}.ipynb")
    (folder / "broken.ipynb").write_text("{")
    before = {path: path.read_bytes() for path in folder.glob("*.ipynb")}
    result = refresh(folder)
    assert result.returncode == 1
    assert all(reason in result.stderr for reason in ("ZeroDivisionError", "the limit is 500,000", "cannot be read"))
    assert {path: path.read_bytes() for path in folder.glob("*.ipynb*")} == before


def test_a_student_copy_has_the_exercises_and_no_solution_or_output(tmp_path, capsys):
    out = tmp_path / "students"
    assert main(["student-copy", str(out)]) == 0
    for path in NOTEBOOKS:
        nbformat.validate(nbformat.read(copy := out / path.name, 4))
        assert [cell.source for cell in cells(copy, "code")] == [cell.source for cell in cells(path, "code")]
        assert not any(cell.outputs for cell in cells(copy, "code"))
        prose = [cell.source.strip() for cell in cells(path, "markdown") if "<summary>Solution" not in cell.source]
        assert [cell.source for cell in cells(copy, "markdown")] == prose
    assert run(out, "-c", "import course.lesson11, course; course.check").returncode == 0

    assert main(["student-copy", str(out)]) == 1
    (out / "mine.ipynb").write_text("{")
    assert main(["student-copy", str(tmp_path / "next"), "--course", str(out)]) == 1
    assert re.search("already exists.*mine.ipynb cannot be read", capsys.readouterr().err, re.S)
    assert not (tmp_path / "next").exists()


def test_binder_takes_the_tested_torch_and_opens_the_quick_start():
    [torch] = re.findall(r"^torch==.*", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert torch in (ROOT / "binder/requirements.txt").read_text().splitlines()
    opened = set(re.findall(r"notebooks/[\w-]+\.ipynb", (ROOT / "binder/workspace.json").read_text()))
    assert opened == {NOTEBOOKS[0].relative_to(ROOT).as_posix()}
