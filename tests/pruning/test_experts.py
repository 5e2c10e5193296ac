"""Fused experts are pruned as the same matrices are in separate linear layers."""

import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw
from sparsewidgets.numerics import arrays
from sparsewidgets.pruning.layer_view import LayerView

SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 40, "num_local_experts": 4}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8, "num_experts_per_tok": 2}
UP, DOWN = (f"model.layers.0.mlp.experts.{name}_proj" for name in ("gate_up", "down"))
TOKENS = {"input_ids": torch.arange(40).view(2, 20)}
pytestmark = pytest.mark.filterwarnings("ignore:No weight is left", "ignore:Whole outputs", "ignore:.*left out")
needs_grouped_mm = pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch has no grouped products")


@pytest.fixture(params=["mixtral", "gpt_oss"])
def module(request):
    made = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(request.param, **SIZES))
    with torch.no_grad():
        for name in (UP, DOWN):
            made.get_parameter(name).normal_().mul_(torch.arange(1.0, 5).view(4, 1, 1))
    return made.eval()


def matrices(module, stack):
    """Outputs × inputs for each expert."""
    return stack.mT if module.config.model_type == "gpt_oss" else stack


def as_linears(module):
    linears = nn.ModuleList()
    for name in (UP, DOWN):
        for matrix in matrices(module, module.get_parameter(name).detach()):
            linears.append(nn.Linear(*matrix.shape[::-1], bias=False))
            linears[-1].weight.data = matrix.clone()
    return linears


@pytest.mark.parametrize(
    "method",
    [
        {},
        {"allocation": "global"},
        {"allocation": "erk"},
        {"pattern": "2:4"},
        {"pattern": "per-output"},
        {"pattern": "block:4x4"},
        {"pattern": "out-channels"},
        {"pattern": "in-channels"},
    ],
    ids=str,
)
def test_each_expert_is_a_linear_layer(module, method, device, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK", 100)
    plan = sw.plan(module.to(device), sw.Recipe(0.5, exclude="*self_attn*", **method))
    peer = sw.plan(as_linears(module), sw.Recipe(0.5, include="role:output", **method))
    assert list(plan.layers.index) == [UP, DOWN]
    found = [mask for name in (UP, DOWN) for mask in matrices(module, plan.mask(name))]
    assert [mask.tolist() for mask in found] == [peer.mask(name).tolist() for name in peer.layers.index]
    drawn = LayerView(plan.ranking.orders[0]).ranks >= plan.counts[0]
    assert drawn.tolist() == torch.cat(found[:4]).tolist()


@pytest.mark.parametrize("form", ["state dict", "folder", "export", "compact"])
def test_every_form_of_the_model_has_the_same_masks(module, form, tmp_path):
    recipe = sw.Recipe(0.25, pattern="2:4", score="random")
    if form == "folder":
        module.save_pretrained(tmp_path)
    elif form != "state dict":
        sw.plan(module, sw.Recipe(0)).save(tmp_path, compact=form == "compact")
        (tmp_path / "config.json").unlink()
    plan, live = sw.plan(module.state_dict() if form == "state dict" else tmp_path, recipe), sw.plan(module, recipe)
    assert set(plan.layers.index) == set(live.layers.index) > {UP, DOWN}
    assert not any("router" in name or "gate." in name for name in plan.layers.index)
    assert all(torch.equal(plan.mask(name), live.mask(name)) for name in (UP, DOWN))


def test_the_export_gives_the_previewed_outputs(module, tmp_path):
    plan = sw.plan(module, sw.Recipe(0.5, pattern="out-channels"))
    reloaded = transformers.AutoModelForCausalLM.from_pretrained(plan.save(tmp_path))
    torch.testing.assert_close(reloaded(**TOKENS).logits, plan.to_module()(**TOKENS).logits)
    assert (reloaded.get_parameter(UP) == 0).float().mean() == 0.5
    assert (f"{UP}_bias" in plan.masked_layers) == (module.config.model_type == "gpt_oss")


@pytest.mark.parametrize("implementation", ["eager", pytest.param("grouped_mm", marks=needs_grouped_mm)])
def test_wanda_sees_the_tokens_that_reach_each_expert(module, implementation):
    module.set_experts_implementation(implementation)
    seen = []
    module.model.layers[0].mlp.experts.register_forward_pre_hook(lambda _, given: seen.append(given))
    plan = sw.plan(module, sw.Recipe(0.5, score="wanda"), data=TOKENS)
    tokens, chosen = seen[0][:2]
    for number, weight in enumerate(matrices(module, module.get_parameter(UP).detach())):
        scores = weight.abs() * tokens[(chosen == number).any(1)].norm(dim=0)
        assert torch.equal(matrices(module, plan.mask(UP))[number], scores > scores.median())
    assert plan.dense_macs - plan.macs == 20 * (4 * 16 * 16 + 2 * 3 * 16 * 24) // 2


def test_an_expert_that_no_token_reached_goes_by_magnitude(module):
    plan = sw.plan(module, sw.Recipe(0.5, score="wanda"), data={"input_ids": torch.tensor([[3]])})
    same = (plan.mask(UP) == sw.plan(module, sw.Recipe(0.5)).mask(UP)).flatten(1).all(1)
    assert int(same.sum()) == 2


def test_experts_are_left_out_by_their_role_unless_they_are_named(module):
    assert UP in sw.plan(module, sw.Recipe(exclude="role:fused-experts")).skipped
    assert UP not in sw.plan(module, sw.Recipe(include=UP, exclude="role:fused-experts")).skipped
