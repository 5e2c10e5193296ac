"""Which layers a recipe takes in real architectures, and what it says of the rest."""

import json
from collections import OrderedDict
from dataclasses import replace

import accelerate
import peft
import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw

SMALL = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 40}
TOKENS = {"input_ids": torch.arange(40).view(2, 20)}


def llama(**options):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL | options)).eval()


def named(**parts):
    return nn.Sequential(OrderedDict(parts))


def selected(source, **options):
    return list(sw.plan(source, sw.Recipe(0, **options)).layers.index)


@pytest.fixture(params=["live", "state dict", "export"])
def source(request, tmp_path):
    forms = {
        "live": lambda module: module,
        "state dict": lambda module: module.state_dict(),
        "export": lambda module: sw.plan(module, sw.Recipe(0)).save(tmp_path) / "model.safetensors",
    }
    return forms[request.param]


@pytest.mark.parametrize(
    ("make", "head"),
    [
        (llama, "lm_head.weight"),
        (lambda: llama(vocab_size=24), "lm_head.weight"),  # as wide as its hidden layers
        (lambda: named(embedding=nn.Embedding(30, 4), rnn=nn.GRU(4, 6), fc=nn.Linear(6, 30)), "fc.weight"),
        (
            lambda: transformers.RobertaForMaskedLM(transformers.RobertaConfig(**SMALL, tie_word_embeddings=False)),
            "lm_head.decoder.weight",
        ),
    ],
)
def test_an_untied_vocabulary_head_stays_dense_and_nothing_else_does(source, make, head):
    model = sw.load(source(make()))
    assert sw.plan(model, sw.Recipe()).skipped[head] == "a vocabulary head"
    assert set(selected(model, include="role:vocabulary-head")) - set(selected(model)) == {head}


@pytest.mark.parametrize(
    ("options", "taken"),
    [
        ({"include": "lm_head.*"}, True),
        ({"pins": {"lm_head.weight": 0.1}}, True),
        ({"pins": {"lm_*": 0.1}}, True),
        ({"pins": {"*.weight": 0.1}}, False),
    ],
)
def test_a_head_is_pruned_when_it_is_named(options, taken):
    assert ("lm_head.weight" in selected(llama(), **options)) == taken


def test_a_classifier_is_no_vocabulary_head():
    module = transformers.BertForSequenceClassification(transformers.BertConfig(**SMALL, max_position_embeddings=24))
    assert selected(module) == selected(module, include="role:vocabulary-head")


def test_a_version_1_file_keeps_its_head_when_it_is_saved_again(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({"format": "sparsewidgets-recipe", "version": 1, "sparsity": 0.3}))
    sw.Recipe.load(tmp_path / "old.json").save(tmp_path / "again.json")
    sw.Recipe(0.3).save(tmp_path / "new.json")
    assert json.loads((tmp_path / "new.json").read_text())["version"] == 3
    for name, taken in {"old": True, "again": True, "new": False}.items():
        assert ("lm_head.weight" in sw.plan(llama(), sw.Recipe.load(tmp_path / f"{name}.json")).layers.index) == taken


def test_a_pruner_leaves_fresh_adapters_free_to_learn():
    module = peft.get_peft_model(llama(), peft.LoraConfig(target_modules=["q_proj"], r=2))
    optimizer = torch.optim.SGD([each for each in module.parameters() if each.requires_grad], 1)
    pruner = sw.Pruner(module, sw.Recipe(0.5), optimizer)
    module(**TOKENS, labels=TOKENS["input_ids"]).loss.backward()
    optimizer.step()
    pruner.step()
    assert all(value.all() for name, value in module.named_parameters() if "lora_B" in name)
    assert sum("q_proj.base_layer" in name for name in pruner.masks) == 2
    assert sum("lora_" in name for name in selected(module, include="*lora_A*")) == 2
    assert len(selected(peft.get_peft_model_state_dict(module))) == 4  # there is nothing else to prune


def test_routers_stay_dense_and_gates_of_an_mlp_do_not():
    experts = nn.ModuleList([named(gate=nn.Linear(4, 8), up=nn.Linear(4, 8))])
    plan = sw.plan(named(moe=named(gate=nn.Linear(4, 2), experts=experts)), sw.Recipe())
    assert plan.skipped["moe.gate.weight"] == "a router of experts"
    assert list(plan.layers.index) == ["moe.experts.0.gate.weight", "moe.experts.0.up.weight"]


@pytest.mark.filterwarnings("error")
def test_a_plan_says_how_much_is_left_out():
    module = llama(vocab_size=400)
    plan, total = sw.plan(module, sw.Recipe()), module.num_parameters()
    assert plan.left_out == {"an embedding": 6400, "a vocabulary head": 6400, "a norm": 80}
    assert f"{12880 / total:.1%} of the model's parameters are left out" in repr(plan)
    assert f"{6400 / total:.1%} in layers like 'lm_head.weight' (a vocabulary head)" in repr(plan)
    assert "left out" not in repr(sw.plan(sw.demo.model(trained=False), sw.Recipe()))
    with pytest.warns(UserWarning, match="do not divide into groups of 16"):
        sw.plan(llama(), sw.Recipe(pattern="8:16"))


def test_an_offloaded_block_gets_a_warning_with_its_share(tmp_path):
    module = llama(num_hidden_layers=30)
    share = sum(each.numel() for each in module.model.layers[1].parameters()) / module.num_parameters()
    accelerate.disk_offload(module.model.layers[1], tmp_path, execution_device="cpu")
    with pytest.warns(UserWarning, match=rf"{share:.1%} in layers like 'model.layers.1.*meta device"):
        sw.plan(module, sw.Recipe())


def test_a_model_with_accelerates_hooks_generates_as_the_dense_one():
    module = llama()
    accelerate.dispatch_model(module, {"": "cpu"}, force_hooks=True)
    mask = (torch.arange(20) > torch.tensor([[-1], [9]])).long()

    def generated(model):
        return model.generate(**TOKENS, attention_mask=mask, max_new_tokens=8, pad_token_id=0).sum()

    plan = sw.plan(module, sw.Recipe(0))
    assert plan.measure(generated) == generated(module) != plan.at(0.9).measure(generated)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: sw.demo.model(trained=False), "fc2.weight"),
        (lambda: transformers.BertForTokenClassification(transformers.BertConfig(**SMALL)), "classifier.weight"),
        (lambda: named(classifier=nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4))), "classifier.1.weight"),
    ],
)
def test_classes_are_zeroed_only_when_that_is_asked_for(source, make, name):
    model, recipe = sw.load(source(make())), sw.Recipe(0.5, pattern="out-channels", include="role:output")
    assert sw.plan(model, replace(recipe, include=())).mask(name).all()
    with pytest.warns(UserWarning, match=rf"classes, are zeroed in '{name}'\. .*exclude=\['{name}'\]"):
        plan = sw.plan(model, recipe)
    assert plan.at(0).warnings == sw.plan(model, replace(recipe, exclude=[name])).warnings == []


@pytest.mark.filterwarnings("error")
def test_a_language_models_last_block_is_no_classifier():
    for tied in (True, False):
        assert sw.plan(llama(tie_word_embeddings=tied), sw.Recipe(0.5, pattern="out-channels")).warnings == []
