"""How heads and channels share one budget, against torch's count of the smaller model's multiplications."""

import itertools

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sparsewidgets as sw
from sparsewidgets.pruning import blending
from sparsewidgets.recovery import gradient_pass

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ATTENTION = "bert.encoder.layer.{}.attention.self.query.weight"
CHANNELS = "bert.encoder.layer.{}.intermediate.dense.weight"


@pytest.fixture(scope="module")
def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 8, "intermediate_size": 128}
    config = transformers.BertConfig(vocab_size=50, initializer_range=0.2, **sizes)
    module = transformers.BertForSequenceClassification(config).eval()
    data = [{"input_ids": torch.randint(50, (16, 10))} for _ in range(6)]
    return sw.plan(module, sw.Recipe(pattern="structured"), data=data)


def variant(plan, sparsity, **options):
    return sw.Plan(plan.workspace, sw.Recipe(sparsity, **{"pattern": "structured", **options}), None)


def weights_in_blocks(module):
    return sum(part.weight.numel() for part in module.bert.encoder.modules() if isinstance(part, nn.Linear))


@pytest.mark.parametrize("options", [{}, {"allocation": "global"}, {"score": "magnitude", "repair": False}])
def test_sparsity_is_the_share_of_the_blocks_multiplications_and_the_masks_nest(bert, options):
    plans = [variant(bert, sparsity, **options) for sparsity in (0, 0.2, 0.5, 0.8)]
    for plan in plans:
        left = weights_in_blocks(plan.to_module()) / weights_in_blocks(plans[0].to_module())
        assert plan.sparsity == plan.pruned / plan.total == pytest.approx(1 - left)
        assert plan.sparsity == pytest.approx(plan.recipe.sparsity, abs=0.02)
    for larger, smaller in itertools.pairwise(plans):
        assert all((larger.mask(name) >= smaller.mask(name)).all() for name in larger.masked_layers)
    assert (np.diff(plans[0].ranking.table) >= 0).all()
    assert variant(bert, 1, **options).layers["kept"].tolist() == [1, 8] * 3


@pytest.mark.parametrize("allocation", ["measured", "uniform", "erk"])
def test_in_a_cnn_it_counts_that_a_layer_loses_inputs_and_outputs(allocation):
    module = nn.Sequential(nn.Conv2d(2, 30, 3), nn.ReLU(), nn.Conv2d(30, 24, 3), nn.ReLU(), nn.Conv2d(24, 2, 1))
    inputs = torch.randn(24, 2, 8, 8)
    plan = sw.plan(module, sw.Recipe(0.75, pattern="structured", allocation=allocation), data=inputs)
    counted = []
    for each in (module, plan.to_module()):
        with FlopCounterMode(display=False) as counter:
            each(inputs[:1])
        counted.append(counter.get_total_flops() // 2)
    assert (plan.total, plan.total - plan.pruned, plan.macs) == (counted[0], counted[1], counted[1])
    assert plan.sparsity == pytest.approx(0.75, abs=0.02)


def test_uniform_gives_all_blocks_one_shape(bert):
    for sparsity in (0.13, 0.5, 0.77):
        kept = variant(bert, sparsity, allocation="uniform").layers["kept"].tolist()
        assert kept == kept[:2] * 3


def test_pins_and_exclude_take_groups_out_of_the_budget(bert):
    plan = variant(bert, 0.5, pins={ATTENTION.format(0): 0.75, CHANNELS.format(0): 0}, exclude="*.layer.1.*")
    kept = plan.layers["kept"]
    assert kept.index.tolist() == [name.format(block) for block in (0, 2) for name in (ATTENTION, CHANNELS)]
    assert kept.tolist()[:2] == [2, 128]
    assert (kept.iloc[2] * 4 * 4 + kept.iloc[3] * 2) / (8 * 4 * 4 + 128 * 2) == pytest.approx(0.5, abs=0.04)


def test_heads_counts_heads_and_a_multiple_holds_for_channels_alone(bert):
    heads = variant(bert, 0.25, pattern="heads")
    assert (heads.pruned, heads.total, len(heads.layers)) == (6, 24, 3)
    kept = variant(bert, 0.6, pattern="structured:32").layers["kept"]
    assert not (kept.iloc[1::2] % 32).any()
    assert (kept.iloc[::2] < 8).any()


def test_measured_takes_from_the_block_that_does_least():
    first, second = (nn.Sequential(nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 16)) for _ in range(2))

    class Residual(nn.Sequential):
        def forward(self, inputs):
            return inputs + self[0](inputs) + 0.01 * self[1](inputs)

    plan = sw.plan(Residual(first, second), sw.Recipe(0.45, pattern="structured"), data=torch.randn(600, 16))
    assert plan.layers["kept"].tolist()[0] == 24


def test_measured_keeps_equal_shares_where_those_are_better_on_the_examples_set_aside(monkeypatch):
    """The gradients are made to lie: they say that the first block does not matter."""
    blocks = [nn.Sequential(nn.Linear(16, 24), nn.Tanh(), nn.Linear(24, 16)) for _ in range(2)]
    blocks[1].load_state_dict(blocks[0].state_dict())

    class Lying(nn.Sequential):
        def forward(self, inputs):
            first = self[0](inputs)
            return torch.cat([first.detach() + 1e-3 * (first - first.detach()), self[1](inputs)], 1)

    def kept(**options):
        recipe = sw.Recipe(0.5, pattern="structured", **options)
        return sw.plan(Lying(*blocks), recipe, data=torch.randn(1200, 16)).layers["kept"].tolist()

    assert kept(allocation="global") == [1, 23]
    assert kept() == [12, 12]
    monkeypatch.setattr(gradient_pass, "_SHARE_FOR_WEIGHTS", 0)
    monkeypatch.setattr(blending, "divergences", None)  # it would need the whole model
    assert kept() == [12, 12]


@pytest.mark.parametrize(("classes", "are_equal"), [(3, False), (300, True)])
def test_in_doubt_a_transformer_with_more_classes_than_examples_gets_equal_shares(monkeypatch, classes, are_equal):
    monkeypatch.setattr(blending, "divergences", lambda *given: np.ones((3, 2, 8)))
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 128}
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_labels=classes, initializer_range=0.2, **sizes)
    module, data = transformers.ViTForImageClassification(config).eval(), torch.randn(24, 3, 16, 16)
    plan = sw.plan(module, sw.Recipe(0.5, pattern="width", score="obs", allocation="measured"), data=data)
    assert (plan.layers["kept"].tolist() == [64] * 3) == are_equal


def test_a_nearly_empty_group_is_warned_of_unless_the_pass_chose_its_share():
    module, data = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 4)), torch.randn(300, 4)

    def is_warned(**options):
        plan = sw.plan(module, sw.Recipe(1, pattern="width:1", score="obs", **options), data=data)
        assert plan.layers["kept"].tolist() == [1]
        return any("Under 2%" in each for each in plan.warnings)

    assert not is_warned(allocation="global")
    assert is_warned(allocation="uniform")


def test_int4_takes_one_size_of_group_so_that_transformers_reads_an_encoder(tmp_path):
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 512}
    module = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=50, **sizes)).eval()
    recipe = sw.Recipe(0.55, pattern="structured", allocation="uniform", precision="int4")
    plan = sw.plan(module, recipe, data={"input_ids": (tokens := torch.randint(50, (24, 10)))})
    assert plan.layers["kept"].tolist() == [1, 224]
    folder = plan.save(tmp_path / "out")
    loaded = transformers.AutoModelForSequenceClassification.from_pretrained(folder, trust_remote_code=True)
    torch.testing.assert_close(loaded(tokens).logits, plan.to_module()(tokens).logits, atol=1e-5, rtol=1e-4)
    assert plan.bytes["dense"] == pytest.approx((folder / "model.safetensors").stat().st_size, rel=0.003)
    again = sw.load(folder).to_module()
    torch.testing.assert_close(again(tokens).logits, loaded(tokens).logits, atol=1e-5, rtol=1e-4)
