"""Opening other models and recipes in an Explorer."""

import io
import threading

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save
from torch import nn

import sparsewidgets as sw

from .front_end import click, error_of, screen_of, send, shown, upload

WEIGHTS = save({"fc.weight": torch.ones(3, 4)})
RAMP = sw.Recipe(0.8, schedule=sw.Schedule("linear", 0, 100))


class Unknown:
    """Only a pickle that is trusted may build it."""


@pytest.fixture
def view():
    opened = sw.Explorer(nn.Linear(10, 10))
    yield opened
    opened.close()


def gpt2(folder, vocabulary):
    config = transformers.GPT2Config(
        n_layer=1, n_head=1, n_embd=8, n_positions=8, vocab_size=vocabulary, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize(
    ("vocabulary", "metric", "dropped"),
    [(50, "Last logit", []), (30, "Output similarity", ["evaluate"]), (10, "Energy kept", ["data", "evaluate"])],
)
def test_what_does_not_fit_of_the_task_is_dropped_and_it_says_so(tmp_path, vocabulary, metric, dropped):
    tokens = torch.tensor([[1, 20]])

    def last_logit(module):
        return module(tokens).logits[0, 0, 40]

    view = sw.Explorer(gpt2(tmp_path / "first", 60), data={"input_ids": tokens}, evaluate=last_logit)
    send(view, "load", source=gpt2(tmp_path / "second", vocabulary))
    assert error_of(view) is None
    model = shown(view, "_model")
    assert (model["name"], model["metric"]["label"]) == ("second", metric)
    assert [notice.split()[1] for notice in model["notices"] if "dropped" in notice] == dropped
    assert len(view.curve) >= 20
    view.close()


@pytest.mark.parametrize("pattern", ["unstructured", "block:2x2"])
def test_the_zeros_of_an_export_are_counted_and_not_drawn(view, tmp_path, pattern):
    plan = sw.plan(nn.Linear(20, 10), sw.Recipe(0.9))
    view.recipe = sw.Recipe(pattern=pattern)
    send(view, "load", source=str(plan.save(tmp_path / "sparse")))
    assert error_of(view) is None
    assert shown(view, "_table")["layers"][0]["zeros"] == 180
    layer, ranks = shown(view, "_layer"), np.frombuffer(shown(view, "_overview")["ranks"], "<u4")
    assert (ranks >= layer["zerosBelow"]).tolist() == plan.mask("weight").flatten().tolist()
    grey = np.frombuffer(layer["prunedPerBin"], "<u4").reshape(1001, -1)
    assert (grey[0].sum(), grey[-1].tolist()) == (180, layer["bins"])


def test_an_export_in_mid_schedule_comes_back_at_its_step(view, tmp_path):
    module = nn.Linear(10, 10)
    first = sw.Explorer(module, recipe=RAMP, step=25)
    click(first, "export", folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    assert (error_of(first), shown(first, "_written")[0]["label"]) == (None, "pruned 20%, magnitude, uniform")
    send(view, "load", source=str(tmp_path / "out/recipe.json"))
    again, later = (sw.Explorer(module, recipe=tmp_path / "out", step=step) for step in (None, 50))
    assert [each.plan.pruned for each in (view, again, later)] == [20, 20, 40]
    view.step = None
    assert (upload(view, {"recipe (1).json": (tmp_path / "out/recipe.json").read_bytes()}), view.step) == (None, 25)
    RAMP.save(tmp_path / "out/other.json")
    send(view, "load", source=str(tmp_path / "out/other.json"))
    assert view.step is None
    for each in (first, again, later):
        each.close()


def test_an_uploaded_recipe_opens(view, tmp_path):
    RAMP.save(tmp_path / "mine.json")
    assert upload(view, {"mine.json": (tmp_path / "mine.json").read_bytes()}) is None
    assert view.recipe == RAMP
    assert upload(view, {"other.json": b"{}"}).startswith("other.json: Not a recipe")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"lesson.ipynb": b"{}"}, "lesson.ipynb is a notebook"),
        ({"config.json": b"{}"}, "no weights in 'config.json'"),
        ({"a.safetensors": WEIGHTS, "b.safetensors": WEIGHTS}, "several checkpoints"),
    ],
)
def test_an_upload_that_cannot_open_says_what_to_upload(view, files, message):
    error = upload(view, files)
    assert message in error
    assert error.endswith("with its config.json and shards if it has any.")
    assert "Name the file" not in error


def test_a_name_with_a_colon_is_uploaded(view):
    assert upload(view, {"run 12:30.safetensors": WEIGHTS}) is None
    assert shown(view, "_model")["name"] == "run 12:30.safetensors"


def test_errors_use_the_words_on_screen(view, tmp_path):
    for _ in range(2):
        click(view, "export", folder=str(tmp_path / "out"), overwrite=False, format="safetensors")
    assert error_of(view).endswith("Choose another name, or tick Overwrite.")
    torch.save(np.zeros(3), array := io.BytesIO())
    assert upload(view, {"array.pt": array.getvalue()}).startswith("array.pt holds a Python object")
    torch.save(Unknown(), pickled := io.BytesIO())
    assert "open it in a cell with sw.load(…, trust=True)" in upload(view, {"whole.pt": pickled.getvalue()})


def test_saving_over_an_open_checkpoint_makes_it_out_of_date(tmp_path):
    started, release = threading.Event(), threading.Event()
    folder = gpt2(tmp_path, 20)
    weights = sw.load(folder).state_dict()
    (tmp_path / "model.safetensors").unlink()
    torch.save(weights, tmp_path / "pytorch_model.bin")
    busy = sw.Explorer(folder, evaluate=lambda module: started.set() or release.wait(30))
    idle = sw.Explorer(folder)
    idle.wait()
    assert started.wait(30)
    torch.save({"weight": torch.ones(2)}, tmp_path / "pytorch_model.bin")
    release.set()
    busy._jobs.wait()
    assert busy.stale
    assert (error_of(busy), error_of(idle), idle.stale) == (None, None, True)
    busy.close()
    idle.close()


def test_load_keeps_what_it_can_of_the_method_and_names_the_rest():
    recipe = sw.Recipe(score="wanda", allocation="global", pins={"weight": 0.1})
    view = sw.Explorer(nn.Linear(10, 10), recipe=recipe, data=torch.randn(8, 10))
    assert upload(view, {"other.safetensors": WEIGHTS}) is None
    assert view.recipe == sw.Recipe(allocation="global")
    assert shown(view, "_model")["notices"][-1].endswith("the pins and the choice of layers, the wanda score.")
    view.close()


def test_errors_that_nobody_has_read_all_stay(view, tmp_path):
    state = screen_of(view)
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.txt").touch()
    for name in ("first", "second", "new"):
        send(view, "export", state=state, folder=str(tmp_path / name), overwrite=False, format="safetensors")
        view.wait()
    assert ["first" in line or "second" in line for line in error_of(view).splitlines()] == [True, True]
    assert [each["path"] for each in shown(view, "_written")] == [str(tmp_path / "new")]
