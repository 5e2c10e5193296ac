"""Each family under each recipe comes right out of its real loader, or is declined before anything is written."""

import copy
import json
import os
import re

import pytest
import torch
import transformers as hf

import sparsewidgets as sw

from .families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RECIPES = {
    "width": {"sparsity": 0.5, "pattern": "width"},
    "unequal width": {"sparsity": 0.5, "pattern": "width"},
    "repaired width": {"sparsity": 0.25, "pattern": "width", "score": "obs", "repair": True},
    "structured": {"sparsity": 0.5, "pattern": "structured", "allocation": "uniform"},
    "unequal structured": {"sparsity": 0.5, "pattern": "structured", "allocation": "uniform", "repair": False},
    "depth": {"sparsity": 0, "pattern": "depth"},
    "repair": {"sparsity": 0.5, "score": "obs", "repair": True},
    "int8": {"sparsity": 0.3, "precision": "int8"},
    "int4": {"sparsity": 0, "precision": "int4", "repair": True},
}
WIDTHS = ("width", "unequal width", "repaired width")
STRUCTURED = ("structured", "unequal structured")
DECLINED = {
    "albert": ["depth"],  # its blocks are one
    "mamba": WIDTHS + STRUCTURED,
    "mixtral": WIDTHS,  # all its feed-forward layers are fused experts
}
# transformers cannot read these quantised. The plan warns of that, and only the compact file is written.
ONLY_COMPACT = {"llama4": ["int8", "int4"], "dinov2": ["int8", "int4"]}
# Their configs have a head_dim, or their heads stay.
SAYS_STRUCTURED = "llama mistral phi3 qwen2 gemma3 mixtral qwen3-moe vit deberta diffllama rwkv t5"
# Where no config can say the shapes. Two families have a single group, which cannot be unequal.
WITH_MODELLING_FILE = {
    **dict.fromkeys(["width", "repaired width"], "bloom llama4 resnet mobilenet convnext dinov2 swin"),
    "unequal width": " ".join(FAMILIES.keys() - {"albert", "qwen3-moe"}),
    "structured": " ".join(FAMILIES.keys() - set(SAYS_STRUCTURED.split())),
    "unequal structured": " ".join(FAMILIES.keys() - {"albert"}),
    "depth": "gpt2-scaled gemma4 gemma4-shared diffllama mobilenet swin",
}
KEEPS_HEADS = "deberta bloom diffllama t5 rwkv resnet mobilenet convnext"
NO_ONNX = {name for name, family in FAMILIES.items() if "CausalLM" in family.auto or "Seq2Seq" in family.auto}
IN_CI = {
    *(("gemma4", "depth"), ("gpt2-scaled", "depth"), ("gpt-neo", "depth"), ("qwen3-moe", "depth"), ("t5", "depth")),
    *(("clip", "depth"), ("swin", "depth"), ("wav2vec2", "width"), ("bert", "unequal width"), ("mixtral", "width")),
    *(("bart", "int8"), ("swin", "unequal structured")),
}
CASES = [
    pytest.param(name, recipe, marks=() if (name, recipe) in IN_CI else pytest.mark.hub)
    for name in FAMILIES
    for recipe in RECIPES
]


@pytest.fixture(autouse=True)
def own_module_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")


@torch.no_grad()
def answers(module, inputs):
    """Its outputs, and for a writer the tokens of a beam search with a cache, after prompts of unequal length."""
    found = {"outputs": module(**inputs)[0]}
    if module.can_generate():
        prompts = {name: each[:2].clone() for name, each in inputs.items() if not name.startswith("decoder")}
        if "attention_mask" in prompts:
            prompts["attention_mask"][0, :3] = 0
        beams = 1 if module.config.model_type == "rwkv" else 2  # which cannot reorder its state
        options = {"min_new_tokens": 6, "max_new_tokens": 6, "num_beams": beams, "do_sample": False}
        written = module.generate(**prompts, **options, return_dict_in_generate=True, output_logits=True)
        found |= {"tokens": written["sequences"], "logits": torch.stack(written["logits"])}
    return found


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def check_export(plan, folder, family, inputs):
    """Returns what from_pretrained gives, and whether that needs the folder's modelling file."""
    expected, auto = answers(plan.to_module(), inputs), getattr(hf, family.auto)
    has_code = "auto_map" in json.loads((plan.save(folder) / "config.json").read_text())
    if has_code:
        with pytest.raises(Exception, match="trust_remote_code"):
            auto.from_pretrained(folder)
    loaded, report = auto.from_pretrained(folder, output_loading_info=True, trust_remote_code=has_code)
    assert not any(report.values())
    assert_same(answers(loaded, inputs), expected)
    assert_same(answers(sw.load(folder).to_module(), inputs), expected)
    return loaded, has_code


def first_blocks(plan):
    """Of each list, the first block that can go, since all the others must then change their places."""
    firsts = {}
    for lead, members in plan.groups.items():
        shared = os.path.commonpath(name.replace(".", "/") for name in members).replace("/", ".")
        stack, place = re.match(r"(.*)\.(\d+)", shared).groups()
        firsts.setdefault(stack, (lead, f"{stack}.{place}"))
    return dict(firsts.values())


def passed_over(module, blocks):
    """These blocks run, so that a cache is filled as ever, and then their input goes on."""

    def hand_on(block, args, kwargs, output):
        given = args[0] if args else kwargs["hidden_states"]
        return (given, *output[1:]) if isinstance(output, tuple) else given

    module = copy.deepcopy(module)
    for name in blocks:
        module.get_submodule(name).register_forward_hook(hand_on, with_kwargs=True)
    return module


def without_first_blocks(source, dense, inputs):
    blocks = first_blocks(sw.plan(source, sw.Recipe(**RECIPES["depth"]), data=[inputs]))
    plan = sw.plan(source, sw.Recipe(**RECIPES["depth"], pins=dict.fromkeys(blocks, 1)), data=[inputs])
    assert_same(answers(plan.to_module(), inputs), answers(passed_over(dense, blocks.values()), inputs))
    return plan


@pytest.mark.parametrize(("name", "recipe"), CASES)
def test_an_export_is_right_or_the_plan_is_declined(name, recipe, tmp_path):
    family, source = FAMILIES[name], tmp_path / "dense"
    dense, inputs = family.build(), family.inputs()
    dense.save_pretrained(source)
    if recipe in DECLINED.get(name, ()):
        with pytest.raises(sw.Error, match="finds nothing to remove"):
            sw.plan(source, sw.Recipe(**RECIPES[recipe]), data=[inputs])
        return
    if recipe in ONLY_COMPACT.get(name, ()):
        with pytest.warns(UserWarning, match="compact=True"):
            plan = sw.plan(source, sw.Recipe(**RECIPES[recipe]), data=[inputs])
        with pytest.raises(sw.Error, match="compact=True"):
            plan.save(tmp_path / "out")
        assert not (tmp_path / "out").exists()
        restored = sw.load(plan.save(tmp_path / "out", compact=True)).to_module()
        assert_same(answers(restored, inputs), answers(plan.to_module(), inputs))
        return
    if recipe == "depth":
        plan = without_first_blocks(source, dense, inputs)
    else:
        plan = sw.plan(source, sw.Recipe(**RECIPES[recipe]), data=[inputs])
    if recipe.startswith("unequal"):
        plan = sw.plan(source, sw.Recipe(**RECIPES[recipe], pins={plan.layers.index[0]: 0.25}), data=[inputs])
    if recipe in STRUCTURED:
        assert any(group.unit == "head" for group in plan.ranking.structure.groups) == (name not in KEEPS_HEADS.split())
    if recipe in WIDTHS + STRUCTURED:
        assert_same(answers(plan.to_module(), inputs), answers(plan.apply(copy.deepcopy(dense)), inputs))
    loaded, has_code = check_export(plan, tmp_path / "out", family, inputs)
    assert has_code == (name in WITH_MODELLING_FILE.get(recipe, "").split())
    if plan.groups:
        lost = sw.load(source).total_parameters - plan.parameters_kept
        assert dense.num_parameters() - loaded.num_parameters() == lost > 0
    elif plan.pruned or plan.cut.grids:  # the ordinary file holds none of GPT-2's layers as codes
        assert not torch.allclose(loaded(**inputs)[0], dense(**inputs)[0])


@pytest.mark.hub
@pytest.mark.parametrize("first", ["depth", "unequal width", "unequal structured"])
@pytest.mark.parametrize("name", ["llama", "gemma3", "gemma4", "diffllama", "t5", "modernbert"])
def test_an_export_can_lose_more_blocks(name, first, tmp_path):
    family = FAMILIES[name]
    dense, inputs = family.build(), family.inputs()
    if first == "depth":
        plan = sw.plan(dense, sw.Recipe(0.25, pattern="depth"), data=[inputs])
    else:
        lead = sw.plan(dense, sw.Recipe(**RECIPES[first]), data=[inputs]).layers.index[-1]
        plan = sw.plan(dense, sw.Recipe(**RECIPES[first], pins={lead: 0.25}), data=[inputs])
    loaded, _ = check_export(plan, tmp_path / "once", family, inputs)
    for folder, source in {"from_folder": tmp_path / "once", "from_module": loaded}.items():
        again, _ = check_export(without_first_blocks(source, loaded, inputs), tmp_path / folder, family, inputs)
        assert again.num_parameters() < loaded.num_parameters()


@pytest.mark.hub
@pytest.mark.parametrize("pattern", ["depth", "structured"])
@pytest.mark.parametrize("name", FAMILIES)
def test_an_onnx_export_is_right_or_leaves_no_folder(name, pattern, tmp_path):
    onnxruntime, family = pytest.importorskip("onnxruntime"), FAMILIES[name]
    if pattern in DECLINED.get(name, ()):
        pattern = "width" if pattern == "depth" else "depth"
    plan = sw.plan(family.build(), sw.Recipe(0.4, pattern=pattern), data=[family.inputs()])
    if name in NO_ONNX:
        with pytest.raises(sw.Error, match="writes text"):
            plan.save(tmp_path / "out", format="onnx")
        assert not (tmp_path / "out").exists()
        return
    session = onnxruntime.InferenceSession(plan.save(tmp_path / "out", format="onnx") / "model.onnx")
    # Other values, another number of samples, and for text another length.
    inputs = {key: each[:3] if each.is_floating_point() else each[:3, :9] for key, each in family.inputs().items()}
    found = session.run(None, {each.name: inputs[each.name].numpy() for each in session.get_inputs()})[0]
    assert_same(torch.from_numpy(found), plan.to_module()(**inputs)[0])
