"""The tokenizer or image processor comes from where the weights came."""

import pytest
import torch
from PIL import Image

import sparsewidgets as sw
from tests.tasks import tiny


def published(folder, prefix=""):
    return {prefix + file.name: file.read_bytes() for file in folder.iterdir()}


def first_outputs(source, data):
    found = sw.activations(source, data, ["classifier"])
    return found["classifier"].values


@pytest.mark.parametrize("kind", ["classifier", "vision"])
def test_a_revision_and_a_subfolder_bring_their_own(hub, tmp_path, monkeypatch, kind):
    own, other = tmp_path / "own", tmp_path / "other"
    _, processor = tiny.saved(kind, own)
    if kind == "vision":
        data = [Image.new("RGB", (8, 8), (shade, 0, 99)) for shade in range(0, 240, 10)]
        tiny.saved(kind, other)
        type(processor)(size={"height": 8, "width": 8}, image_mean=[0.1] * 3).save_pretrained(other)
    else:
        data = tiny.sentences(30)
        monkeypatch.setattr(tiny, "WORDS", tiny.WORDS[::-1])
        tiny.saved(kind, other)
    expected = first_outputs(own, data)
    assert not torch.equal(expected, first_outputs(own, sw.Examples(data, processor=other)))
    weights = {f"bare/{name}": (own / name).read_bytes() for name in ("config.json", "model.safetensors")}
    hub.files = {"main": published(other) | published(own, "tuned/"), "v2": published(own) | weights}
    for options in ({"revision": "v2"}, {"subfolder": "tuned"}, {"revision": "v2", "subfolder": "bare"}):
        assert torch.equal(first_outputs(sw.load("lab/net", **options), data), expected), options
    hub.shutdown()
    hub.server_close()
    assert torch.equal(first_outputs(sw.load("lab/net", subfolder="tuned"), data), expected)
