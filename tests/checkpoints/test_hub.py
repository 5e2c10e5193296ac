"""Against a small Hub of our own, on loopback."""

import json
import threading
import time

import pytest
import torch
from huggingface_hub import __version__ as hub_version
from huggingface_hub import constants
from safetensors.torch import save

import sparsewidgets as sw
from sparsewidgets import progress

SHARDS = {"a.weight": "model-00001-of-00002.safetensors", "b.weight": "model-00002-of-00002.safetensors"}
FILES = {
    "main": {"model.safetensors": save({"weight": torch.ones(2, 2)}), "pytorch_model.bin": b"x", "config.json": b"{}"},
    "sharded": {name: save({key: torch.ones(3, 3)}) for key, name in SHARDS.items()}
    | {"model.safetensors.index.json": json.dumps({"weight_map": SHARDS}).encode()},
    "renamed": {"own.safetensors": save({"weight": torch.ones(5, 1)})},
    "converted": {"model.gguf": b"GGUF"},
}


@pytest.fixture(autouse=True)
def published(hub):
    hub.files = dict(FILES)


def test_only_the_needed_files_are_fetched(hub):
    model = sw.load("lab/net")
    assert (model.name, model.total_parameters, model.path.is_dir()) == ("lab/net", 4, True)
    assert sorted(hub.fetched) == ["config.json", "model.safetensors"]


def test_an_export_of_a_hub_model_has_its_generation_config(hub):
    configs = {"config.json": b'{"hidden_size": 2}', "generation_config.json": b'{"num_beams": 4}'}
    hub.files["main"] = FILES["main"] | configs
    folder = sw.plan("lab/net", sw.Recipe()).save("pruned")
    assert {name: (folder / name).read_bytes() for name in configs} == configs


def test_revisions_online_and_then_from_the_cache(hub):
    for _ in range(2):
        sizes = [sw.load("lab/net", revision=each).total_parameters for each in (None, "sharded", "renamed")]
        assert sizes == [4, 18, 5]
        hub.shutdown()
        hub.server_close()


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("lab/gated", None, "is gated"),
        ("lab/typo", None, r"no file or folder 'lab/typo'.*no public model.*Did you mean 'lab/typos'"),
        ("lab/net", "v9", "no revision 'v9'"),
        ("lab/net", "converted", "GGUF"),
    ],
)
def test_refusals_say_which(hub, tmp_path, name, revision, message):
    (tmp_path / "lab/typos").mkdir(parents=True)
    with pytest.raises(sw.Error, match=message):
        sw.load(name, revision=revision)


def test_no_network_is_not_retried(hub, monkeypatch):
    hub.shutdown()
    hub.server_close()
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    with pytest.raises(sw.Error, match="cannot be reached"):
        sw.load("lab/net")
    assert waits == []


@pytest.mark.skipif(hub_version.startswith("0."), reason="old releases read the setting only once")
def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(sw.Error, match="HF_HUB_OFFLINE"):
        sw.load("lab/net")


def sized(count):
    return save({"weight": torch.ones(count, 1)})


def index_of(*shards):
    return json.dumps({"weight_map": dict(zip(SHARDS, shards, strict=True))}).encode()


CHOICES = {
    "x.safetensors": sized(1),
    "x.fp16.safetensors": sized(2),
    "unet/model.safetensors": sized(3),
    "unet/model.fp16.safetensors": sized(4),
    "a/b/own.safetensors": sized(5),
    "big/model.safetensors.index.fp16.json": index_of(*(f"model.fp16-0000{n}-of-00002.safetensors" for n in "12")),
    "big/model.fp16-00001-of-00002.safetensors": save({"a.weight": torch.ones(3, 1)}),
    "big/model.fp16-00002-of-00002.safetensors": save({"b.weight": torch.ones(3, 1)}),
    "parts/vae/model.safetensors": sized(7),
}


@pytest.fixture(params=["hub", "folder"])
def choices(request, hub, tmp_path):
    hub.files["main"] = CHOICES
    for name, content in CHOICES.items():
        (tmp_path / "local" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "local" / name).write_bytes(content)
    return "lab/net" if request.param == "hub" else "local"


def test_subfolders_and_variants_online_and_then_from_the_cache(hub, choices):
    asked = [(None, None), (None, "fp16"), ("unet", None), ("unet/", "fp16"), ("a/b", None), ("big", "fp16")]
    for _ in range(2):
        models = [sw.load(choices, subfolder=subfolder, variant=variant) for subfolder, variant in asked]
        assert [model.reopen().total_parameters for model in models] == [1, 2, 3, 4, 5, 6]
        hub.shutdown()
        hub.server_close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "bf16"}, "no weights of the variant 'bf16'. Choose with variant=: 'fp16'"),
        ({"subfolder": "parts"}, "holds no checkpoint.*Choose with subfolder=: 'vae'"),
        ({"subfolder": "unnet"}, "has no subfolder 'unnet'"),
        ({"subfolder": "../other"}, "inside the source"),
        ({"variant": True}, "a word of the file's name"),
    ],
)
def test_a_wrong_choice_names_the_right_ones(choices, options, message):
    with pytest.raises(sw.Error, match=message):
        sw.load(choices, **options)


def test_a_module_has_no_variants():
    with pytest.raises(sw.Error, match="only apply to a folder or a Hub id"):
        sw.load(torch.nn.Linear(2, 2), variant="fp16")


@pytest.mark.parametrize("code", ["GatedRepo", "RepoNotFound"])
def test_a_cached_model_loads_when_the_hub_wants_a_login(hub, code):
    sw.load("lab/net")
    hub.refusals["net"] = 401, code
    assert sw.load("lab/net").total_parameters == 4
    with pytest.raises(sw.Error, match="hf auth login"):
        sw.load("lab/net", variant="fp16")


def test_cancel_frees_the_caller_of_a_download_that_never_asks(monkeypatch):
    """As with Xet, which reports from its own threads and ignores what they raise."""
    released, finished = threading.Event(), threading.Event()

    def download(*arguments, tqdm_class, **options):
        threading.Thread(target=tqdm_class(total=4).update).start()
        released.wait(10)
        finished.set()

    def cancel(label, done):
        if done == 0.25:
            raise progress.Cancelled

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    with progress.listening(cancel), pytest.raises(progress.Cancelled):
        sw.load("lab/net")
    assert not finished.is_set()
    released.set()


def test_a_widget_gets_the_model_or_the_error_of_its_download():
    with progress.listening(lambda label, done: None):
        assert sw.load("lab/net").total_parameters == 4
        with pytest.raises(sw.Error, match="is gated"):
            sw.load("lab/gated")
