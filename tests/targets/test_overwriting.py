"""Saving into a folder that holds something destroys nothing that the export does not replace with its like."""

import shutil
from pathlib import Path

import pytest
import torch
import transformers as hf

import sparsewidgets as sw
from tests.tasks import tiny

pytestmark = pytest.mark.filterwarnings("ignore:Without repair")
WIDTH, TOKENS = sw.Recipe(0.5, pattern="width"), torch.arange(5, 11)[None]


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def single(folder):
    tiny.saved("classifier", folder)


def sharded(folder):
    module, _ = tiny.saved("classifier", folder)
    (folder / "model.safetensors").unlink()
    module.save_pretrained(folder, max_shard_size=6000)


def pickled(folder):
    module, _ = tiny.saved("classifier", folder)
    (folder / "model.safetensors").unlink()
    torch.save(module.state_dict(), folder / "pytorch_model.bin")


def exported(folder):
    single(folder.with_name("dense"))
    sw.plan(folder.with_name("dense"), sw.Recipe(0.5)).save(folder)


def trained(folder):
    exported(folder)
    module = hf.AutoModelForSequenceClassification.from_pretrained(folder)
    module.classifier.bias.data = module.classifier.bias.data + 1
    module.save_pretrained(folder)


def assert_refused(plan, folder, message, **options):
    before = contents(folder)
    with pytest.raises(sw.Error, match=message):
        plan.save(folder, overwrite=True, **options)
    assert contents(folder) == before


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("recipe", [sw.Recipe(0.5), WIDTH], ids=["masks", "width"])
@pytest.mark.parametrize("write", [single, sharded, pickled, exported, trained])
def test_onnx_is_not_saved_over_its_source(tmp_path, write, recipe, is_live):
    write(folder := tmp_path / "model")
    source = hf.AutoModelForSequenceClassification.from_pretrained(folder) if is_live else folder
    assert_refused(sw.plan(source, recipe), folder, "holds the source's weights", format="onnx")


@pytest.mark.parametrize("options", [{"format": "onnx"}, {"compact": True}], ids=["onnx", "compact"])
@pytest.mark.parametrize("write", [single, sharded, trained])
def test_weights_that_no_export_wrote_never_give_way_to_another_format(tmp_path, write, options):
    write(folder := tmp_path / "model")
    assert_refused(sw.plan(tiny.make("classifier")[0], sw.Recipe(0.5)), folder, "holds other weights", **options)
    assert_refused(sw.plan(folder, sw.Recipe(0.5)), folder, "holds the source's weights", **options)


@pytest.mark.parametrize("recipe", [WIDTH, sw.Recipe(0, precision="bf16")], ids=["width", "bf16"])
def test_weights_that_stay_keep_their_config(tmp_path, recipe):
    pickled(tmp_path)
    assert_refused(sw.plan(tmp_path, recipe), tmp_path, "'pytorch_model.bin', whose config.json")
    before = contents(tmp_path)
    [sentence] = sw.plan(tmp_path, sw.Recipe(0.5)).write(tmp_path, overwrite=True)
    assert "'pytorch_model.bin', which is no part of this export" in sentence
    assert contents(tmp_path).items() >= before.items()


@pytest.mark.parametrize("shard_bytes", [10**9, 3000])
def test_another_models_shards_are_neither_orphaned_nor_left_to_be_read(tmp_path, shard_bytes):
    sharded(tmp_path / "other")
    single(tmp_path / "model")
    plan = sw.plan(tmp_path / "model", sw.Recipe(0.5))
    assert_refused(plan, tmp_path / "other", "holds other weights, 'model.safetensors.index", shard_bytes=shard_bytes)


def test_a_trained_export_is_replaced_by_its_like(tmp_path):
    trained(folder := tmp_path / "model")
    plan = sw.plan(folder, WIDTH)
    previewed = plan.to_module()(TOKENS).logits
    assert plan.write(folder, overwrite=True) == []
    loaded = hf.AutoModelForSequenceClassification.from_pretrained(folder)
    torch.testing.assert_close(loaded(TOKENS).logits, previewed)


@pytest.mark.parametrize("old", ["908d9d2/untied/export", "c6b45a3/untied/compact", "c6b45a3/smaller/int4"])
def test_nothing_is_left_of_an_export_of_an_earlier_release(tmp_path, old):
    folder = shutil.copytree(Path(__file__).parents[1] / "promises/files" / old, tmp_path / "old")
    tiny.saved("causal", tmp_path / "model")
    plan = sw.plan(tmp_path / "model", sw.Recipe(0.5))
    assert contents(plan.save(folder, overwrite=True)) == contents(plan.save(tmp_path / "new"))
