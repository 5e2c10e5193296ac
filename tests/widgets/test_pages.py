"""What a saved page holds. tests/browser/test_pages.py opens such pages."""

from contextlib import closing

import numpy as np
import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets.widgets.common import page as pages

from .front_end import click, error_of, shown
from .saved_page import SavedPage

SHARE = {"overwrite": False, "quoteExamples": False}


def layers(count, size=32):
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(size, size) for _ in range(count)))


def test_each_layers_mask_is_that_of_the_plan(tmp_path):
    with closing(sw.Explorer(layers(3), recipe=sw.Recipe(0.7, allocation="global"))) as view:
        before, page = shown(view, "_layer"), SavedPage(view.save_html(tmp_path / "page.html"))
        assert shown(view, "_layer") is before
        assert (len(page.layers), page.sources, len(page.traits["_curve"]["points"])) == (3, [], 101)
        for name, outputs in page.layers.items():
            mask, ranks = view.plan.mask(name), np.frombuffer(outputs["_overview"]["ranks"], "<u4")
            assert np.array_equal(ranks >= int((~mask).sum()), mask.flatten())


def test_it_holds_as_many_layers_as_fit_and_the_chosen_one_first(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "MAX_BYTES", 400_000)
    with closing(sw.Explorer(layers(12, 96))) as view:
        view.layer = "7.weight"
        file = view.save_html(tmp_path / "page.html")
    held = list(SavedPage(file).layers)
    assert held[:2] == ["7.weight", "0.weight"]
    assert 400_000 * (1 - 1 / len(held)) < file.stat().st_size <= 400_000


def test_no_path_gets_in_from_the_source_an_export_or_an_error(tmp_path):
    (folder := tmp_path / "secret-folder").mkdir()
    torch.save(layers(2).state_dict(), folder / "model.pt")
    with closing(sw.Explorer(folder / "model.pt")) as view:
        click(view, "export", folder=str(folder / "out"), overwrite=False, format="safetensors")
        view.wait()
        click(view, "export", folder=str(folder / "out"), overwrite=False, format="safetensors")
        assert "secret-folder" in error_of(view)
        assert "secret-folder" not in SavedPage(view.save_html(folder / "page.html")).everything
    (folder / "train.log").write_text("".join(f"step {at} loss 1.5 loss_scale 1024 key=hunter2\n" for at in range(50)))
    with closing(sw.ScalerLab(folder / "train.log")) as lab:
        text = SavedPage(lab.save_html(folder / "lab.html")).everything
    assert ("train.log" in text, "secret-folder" in text, "hunter2" in text) == (True, False, False)


@pytest.mark.parametrize("make", [lambda: sw.Explorer(layers(1)), lambda: sw.ScalerLab("spike")])
def test_share_overwrites_nothing_unasked(make, tmp_path):
    (file := tmp_path / "page.html").write_text("mine")
    with closing(make()) as widget:
        click(widget, "share", path=str(file), **SHARE)
        assert ("already exists" in error_of(widget), file.read_text()) == (True, "mine")
        with pytest.raises(sw.Error, match="is a folder"):
            widget.save_html(tmp_path)
        click(widget, "share", path=str(file), **SHARE | {"overwrite": True})
        widget.wait()
        assert shown(widget, "_shared")["bytes"] == file.stat().st_size
    assert SavedPage(file).traits["_is_page"]
    assert [each.name for each in tmp_path.iterdir()] == ["page.html"]
