"""The README and docs/: their examples run, their links lead somewhere, and what they repeat is up to date.

A page's `python` blocks run in order, in an empty folder. Those opened with `python hub` download a model. They run
apart from the others, under the `hub` marker, in a folder that holds the files that they name.
"""

import itertools
import re
from pathlib import Path
from pydoc_data.topics import topics

import ipywidgets
import pandas as pd
import pytest

import sparsewidgets as sw
from scripts import api_reference

ROOT = Path(__file__).parent.parent
PAGES = {page: page.read_text("utf-8") for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]}
FENCE = re.compile(r"^```([^\n]*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def anchor(heading):
    """The name that GitHub gives a heading, for links to it."""
    return re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples(page, language):
    return [code for opening, code in FENCE.findall(PAGES[page]) if opening == language]


def run(codes, page):
    names = {"__name__": "__main__"}
    try:
        for code in codes:
            exec(compile(code, str(page), "exec"), names)
    finally:
        for value in names.values():
            if isinstance(value, ipywidgets.Widget):
                value.close()
    assert names["sw"] is sw


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=name_of)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(examples(page, "python"), page)


@pytest.mark.hub
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python hub")], ids=name_of)
def test_the_examples_on_real_models_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = {"positive": "wonderful moving clever superb funny", "negative": "dreadful dull clumsy awful tedious"}
    rows = [
        (f"{opening} the {part} was {word}.", label)
        for label in words
        for word, opening, part in itertools.product(
            words[label].split(), ["I thought", "Sadly or not,", "To me"], ["film", "plot", "acting", "ending"]
        )
    ]
    pd.DataFrame(rows, columns=["text", "label"]).to_csv("reviews.csv", index=False)
    passages = [
        " ".join(each.split()) for text in topics.values() for each in text.split("\n\n") if 200 < len(each) < 500
    ]
    pairs = [(" ".join(each.split()[5:15]), each) for each in dict.fromkeys(passages)]
    pd.DataFrame(pairs[:400], columns=["question", "passage"]).to_csv("pairs.csv", index=False)
    Path("notes.txt").write_text(" ".join(topics["execmodel"].split())[:6000], "utf-8")
    run(examples(page, "python hub"), page)


def prose(page):
    return FENCE.sub("", PAGES[page])


def links(page):
    """The file and the heading of each link inside the project."""
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#\s]*)#?([^)"\s]*)[)"]', prose(page))
    return [((page.parent / file if file else page).resolve(), heading) for file, heading in targets]


def test_every_link_leads_to_a_file_and_a_heading():
    anchors = {page.resolve(): {"", *map(anchor, re.findall(r"^#+ (.+)", prose(page), re.MULTILINE))} for page in PAGES}
    broken = [
        f"{name_of(page)}: {file.name}#{heading}"
        for page in PAGES
        for file, heading in links(page)
        if not file.exists() or heading not in anchors.get(file, {""})
    ]
    assert broken == []


def test_every_page_and_picture_is_linked_from_another_page():
    linked = {file for page in PAGES for file, _ in links(page) if file != page.resolve()}
    assert [name_of(file) for file in [*PAGES, *ROOT.glob("docs/images/*")] if file.resolve() not in linked] == []


def test_the_api_reference_is_fresh():
    assert PAGES[api_reference.PAGE] == api_reference.page(), "Run: python -m scripts.api_reference"


def test_a_public_name_cannot_be_left_out_of_the_api_reference(monkeypatch):
    monkeypatch.setattr(sw, "__dir__", lambda: [*sw.__all__, "novelty"])
    with pytest.raises(LookupError, match="novelty"):
        api_reference.page()


def test_a_public_argument_is_described_once_and_pointed_to_after_that():
    seed, long = {"seed": "Any number."}, {"steps": "How many steps the run is to take."}
    lists = {"a": seed | long, "b": seed | long, "c": seed, "d": {"seed": "Another one."}}
    parts = [api_reference.Items(owner, "Args", described) for owner, described in lists.items()]
    assert api_reference.usual_arguments(parts) == seed
    assert list(api_reference.without_repeats(parts, seed)) == [
        "- `steps`: How many steps the run is to take.",
        "- `steps`: As for `a`.",
        "- `seed`: Another one.",
    ]


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/which-method.md"], ids=name_of)
def test_a_figure_that_is_repeated_stands_in_the_benchmark_that_it_cites(page):
    """It looks at each table row, list item or paragraph that links to a benchmark, and at its decimal figures."""
    decimal, cited = re.compile(r"\d[\d,]*\.\d+"), 0
    for passage in re.split(r"\n\n|\n(?=[|-] )", prose(page)):
        names = re.findall(r"\]\((?:docs/)?(benchmarks/[a-z]+\.md)", passage)
        measured = decimal.findall(" ".join(PAGES[ROOT / "docs" / name] for name in names))
        quoted = decimal.findall(re.sub(r"`[^`]*`", "", passage)) if names else []
        assert set(quoted) <= set(measured), passage
        cited += len(quoted)
    assert cited > 10
