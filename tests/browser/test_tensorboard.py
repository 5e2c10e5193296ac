"""The real TensorBoard server, on loopback, finds every kind of record that a RunWriter wrote."""

import io
import json
import math
import re
import shlex
import subprocess
import time
import urllib.parse
import urllib.request

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

import sparsewidgets as sw

MASK = torch.eye(6, 9, dtype=torch.bool)
VECTORS = torch.arange(12.0).reshape(4, 3).sin()
TEXT = "``` <img src=x> **plain**"


class Board:
    def __init__(self, url):
        self.url = url

    def get(self, route, **query):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}data/plugin/{route}?{urllib.parse.urlencode(query)}", timeout=30) as reply:
            return reply.read()

    def json(self, route, **query):
        return json.loads(self.get(route, **query))


def write_run(folder):
    module = sw.demo.model(trained=False)
    with sw.RunWriter(folder, "sweep/first") as run:
        run.add_graph(module, torch.zeros(1, 1, 8, 8), metadata={"note": "demo"})
        run.add_embedding("points", VECTORS, ["a\tb", "c\nd", "", "e"])
        for value in (1.5, math.inf):
            run.add_scalars("train", {"loss": value})
        for values in ([1e5, 2e5, math.nan], [], [3, 3]):
            run.add_histogram("odd", torch.tensor(values).bfloat16())
        run.add_text("note", TEXT)
        run.add_image("mask", MASK)
        run.log(module)
        run.log(sw.plan(module, sw.Recipe(0.5)))
        run.log(pd.DataFrame({"step": [0, 1], "overflow": [True, False], "scale": [8.0, 8.0]}))
        run.add_scalar("last", 1)
    return run.command


@pytest.fixture(scope="module", params=["auto", "false"], ids=["rust loader", "python loader"])
def board(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("tensorboard")
    command = [
        *shlex.split(write_run(home / "my runs")),
        "--host=127.0.0.1",
        "--port=0",
        f"--load_fast={request.param}",
    ]
    with (home / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                found = re.search(r"http://127\.0\.0\.1:\d+/", (home / "log").read_text())
                if found and "last" in Board(found[0]).json("scalars/tags").get("sweep/first", ()):
                    break
                assert server.poll() is None, (home / "log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield Board(found[0])
        finally:
            server.terminate()


def test_every_kind_of_record_is_served(board):
    run = "sweep/first"
    assert [row[1:] for row in board.json("scalars/scalars", run=run, tag="train/loss")] == [[0, 1.5], [1, "Infinity"]]
    assert {"plan/sparsity", "model/bytes", "precision/loss_scale", "odd/nans"} <= set(board.json("scalars/tags")[run])

    spread, empty, equal = (row[2] for row in board.json("histograms/histograms", run=run, tag="odd"))
    assert (spread[0][0], spread[-1][1], sum(count for *_, count in spread)) == (99840, 199680, 2)
    assert (empty, equal) == ([], [[3, 3, 2]])
    assert "weights/fc1.weight" in board.json("histograms/tags")[run]

    (text,) = board.json("text/text", run=run, tag="note")
    assert "<pre><code>``` &lt;img src=x&gt; **plain**\n</code></pre>" in text["text"]
    assert {"graph/metadata", "plan/recipe", "model/summary"} <= set(board.json("text/tags")[run])

    (image,) = board.json("images/images", run=run, tag="mask")
    png = board.get("images/individualImage", **dict(urllib.parse.parse_qsl(image["query"])))
    assert np.array_equal(Image.open(io.BytesIO(png)), MASK * 255)

    assert b'input: "DigitsCNN/fc1/weight"' in board.get("graphs/graph", run=run)

    (embedding,) = board.json("projector/info", run=run)["embeddings"]
    name = embedding["tensorName"]
    assert board.get("projector/tensor", run=run, name=name) == VECTORS.numpy().tobytes()
    assert board.get("projector/metadata", run=run, name=name).decode().splitlines() == ["a\\tb", "c\\nd", '""', "e"]


@pytest.mark.parametrize("board", ["auto"], indirect=True, ids=["rust loader"])
def test_the_graph_and_the_projector_render(board, lab):
    with lab.browser.new_context() as context:
        context.route(lambda url: url.startswith("http") and not url.startswith(board.url), lambda route: route.abort())
        page = context.new_page()
        page.goto(f"{board.url}#graphs")
        page.locator("g.node[data-name='DigitsCNN'] > .nodeshape").first.dblclick()
        expect(page.locator("g.node[data-name='DigitsCNN/fc1']").first).to_be_visible()
        page.goto(f"{board.url}data/plugin/projector/projector_binary.html")
        expect(page.get_by_text("Points: 4")).to_be_visible()
        expect(page.get_by_text("Total variance described: 100.0%")).to_be_visible()
