"""The depth pattern, against blocks that are skipped by hand."""

import copy

import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw
from tests.narrowing.narrowable import TRANSFORMERS, Net, inputs_for, transformer
from tests.sweep.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore:The export has no")


def residual_net(strengths=(1, 0.01, 3, 0.1)):
    blocks = [Net(lambda n, x: x + n.b(n.a(x).relu()), a=nn.Linear(6, 9), b=nn.Linear(9, 6, False)) for _ in strengths]
    for block, strength in zip(blocks, strengths, strict=True):
        block.b.weight.data *= strength
    return Net(lambda n, x: n.head(n.blocks(x)), blocks=nn.Sequential(*blocks), head=nn.Linear(6, 2))


def test_the_blocks_that_change_least_go_first_and_one_always_stays(tmp_path):
    module, inputs = residual_net(), torch.randn(30, 6)
    plan = sw.plan(module, sw.Recipe(0.5, pattern="depth"), data=inputs)
    expected = module.head(module.blocks[2](module.blocks[0](inputs)))
    assert (plan.pruned, plan.total, plan.at(1).pruned, plan.warnings) == (2, 4, 3, [])
    torch.testing.assert_close(plan.to_module()(inputs), expected)
    torch.testing.assert_close(plan.apply(copy.deepcopy(module))(inputs), expected)
    torch.testing.assert_close(sw.load(plan.save(tmp_path)).load_into(residual_net())(inputs), expected)
    spared = sw.plan(module, sw.Recipe(1, pattern="depth", exclude="blocks.1.*"), data=inputs)
    torch.testing.assert_close(spared.to_module()(inputs), module.head(module.blocks[1](inputs)))


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_from_pretrained_loads_a_transformer_with_fewer_blocks(name, tmp_path):
    dense, inputs = transformer(name), inputs_for(name)
    plan = sw.plan(dense, sw.Recipe(0.5 if name == "t5" else 1 / 3, pattern="depth"), data=[inputs])
    small = plan.to_module()
    loaded, report = type(dense).from_pretrained(plan.save(tmp_path), output_loading_info=True)
    assert not any(report.values())
    assert loaded.num_parameters() == plan.parameters_kept < dense.num_parameters()
    torch.testing.assert_close(loaded(**inputs).logits, small(**inputs).logits)
    assert plan.macs == sw.plan(loaded, sw.Recipe(0), data=[inputs]).dense_macs
    if name in ("gpt2", "llama", "qwen2"):
        options = {"max_new_tokens": 5, "do_sample": False}
        assert torch.equal(small.generate(**inputs, **options), plan.apply(dense).generate(**inputs, **options))


def test_what_depth_cannot_do_is_refused():
    bert, inputs = transformer("bert"), inputs_for("bert")
    before = copy.deepcopy(bert.state_dict())
    with pytest.raises(sw.Error, match="a block of zeros does not pass its input on"):
        sw.plan(bert, sw.Recipe(pattern="depth"), data=[inputs]).apply(bert)
    torch.testing.assert_close(bert.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(sw.Error, match="Pass data="):
        sw.plan(bert, sw.Recipe(pattern="depth"))
    with pytest.raises(sw.Error, match="nothing to repair"):
        sw.Recipe(pattern="depth", repair=True)
    with pytest.raises(sw.Error, match="finds nothing to remove"):
        sw.plan(nn.Linear(4, 4), sw.Recipe(pattern="depth"), data=torch.randn(2, 4))


def test_blocks_that_differ_only_in_their_settings_come_back_as_they_were_even_after_two_rounds(tmp_path):
    def build():
        blocks = [
            Net(lambda n, x: x + n.gain * n.b(n.a(x).tanh()), a=nn.Linear(6, 9), b=nn.Linear(9, 6)) for _ in range(4)
        ]
        for block, gain in zip(blocks, (0.01, 2, 0.1, 3), strict=True):
            block.gain = gain
        return nn.Sequential(*blocks)

    module, inputs = build(), torch.randn(30, 6)
    once = sw.plan(module, sw.Recipe(0.25, pattern="depth"), data=inputs).to_module()
    twice = sw.plan(once, sw.Recipe(1 / 3, pattern="depth"), data=inputs).save(tmp_path / "own")
    torch.testing.assert_close(sw.load(twice).load_into(build())(inputs), module[3](module[1](inputs)))

    config = transformers.SwinConfig(image_size=16, embed_dim=8, depths=[3], num_heads=[2], window_size=2)
    swin, inputs = transformers.SwinForImageClassification(config).eval(), inputs_for("vit")
    plan = sw.plan(swin, sw.Recipe(0.5, pattern="depth", exclude="*.blocks.[12].*"), data=[inputs]).at(1)
    restored = sw.load(plan.save(tmp_path / "swin")).to_module()
    assert plan.pruned == 1
    torch.testing.assert_close(restored(**inputs).logits, plan.to_module()(**inputs).logits, rtol=0, atol=0)


def branch():
    return nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 6))


def block():
    return Net(lambda n, x: x + n.branch(x), branch=branch())


def paired(net, x):
    for mix, feed in zip(net.blocks, net.others, strict=True):
        x = feed(mix(x))
    return x


def added(net, x):
    for each in net.blocks:
        x = x + each(x)
    return x


def added_in_pairs(net, x):
    for mix, feed in zip(net.blocks, net.others, strict=False):
        x = x + 0.5 * mix(nn.functional.layer_norm(x, [6]))
        x += feed(x)
    return x


def by_place(net, x):
    for place, each in enumerate(net.blocks):
        x = each(x) + place
    return x


def with_a_shortcut(net, x):
    start = x
    for each in net.blocks:
        x = each(x)
    return start + x


def tapped_in_training(net, x):
    for each in net.blocks:
        x = each(x)
    return (x, net.blocks[3](x)) if net.training else x


def two_streams(net, x):
    y = x.flip(1)
    for each in net.blocks:
        x, y, _ = each(x, side=y)
        x = net.others[0](x) if each is net.blocks[2] else x
    return x * y


class TwoStreams(nn.Module):
    def __init__(self):
        super().__init__()
        self.branch = branch()

    def forward(self, x, side):
        change = self.branch(x * side)
        return x + change, side - change, change.norm()


@pytest.mark.parametrize(
    ("run", "make", "left"),
    [
        (paired, block, 4),
        (added, branch, 3),
        (added_in_pairs, branch, 4),
        (by_place, block, 4),
        (with_a_shortcut, block, 3),
        (tapped_in_training, block, 4),
        (two_streams, TwoStreams, 4),
    ],
)
def test_a_block_that_does_nothing_is_the_one_that_goes_and_the_outputs_stay(run, make, left, tmp_path):
    def build():
        others = nn.ModuleList((block if make is TwoStreams else make)() for _ in range(4))
        return Net(run, blocks=nn.ModuleList(make() for _ in range(4)), others=others)

    module, inputs = build(), torch.randn(30, 6)
    for parameter in list(module.blocks[1].parameters())[-2:]:
        nn.init.zeros_(parameter)
    start = sw.plan(module, sw.Recipe(0, pattern="depth"), data=inputs)
    plan = start.at(1 / start.total)
    assert [name[:8] for name in plan.layers.query("pruned > 0").index] == ["blocks.1"]
    for small in (plan.to_module(), sw.load(plan.save(tmp_path)).load_into(build())):
        torch.testing.assert_close(small(inputs), module(inputs))
        torch.testing.assert_close(small.train()(inputs), copy.deepcopy(module).train()(inputs))
        assert (len(small.blocks), sum(each.numel() for each in small.parameters())) == (left, plan.parameters_kept)


def test_a_list_with_places_held_can_lose_more_blocks_and_be_rounded(tmp_path):
    def build():
        return Net(by_place, blocks=nn.ModuleList(block() for _ in range(4)))

    module, inputs = build(), torch.randn(30, 6)
    once = sw.plan(module, sw.Recipe(0, pattern="depth", pins={"blocks.0.*": 1}), data=inputs).to_module()
    twice = sw.plan(once, sw.Recipe(0, pattern="depth", pins={"blocks.2.*": 1}, precision="int8"), data=inputs)
    restored = sw.load(twice.save(tmp_path, compact=True)).load_into(build())
    torch.testing.assert_close(restored(inputs), twice.to_module()(inputs))
    torch.testing.assert_close(restored(inputs), module.blocks[3](module.blocks[1](inputs) + 3) + 3, atol=0.05, rtol=0)
    assert sw.plan(once, sw.Recipe(1, pattern="depth"), data=inputs).pruned == 2


def test_a_block_that_others_need_for_more_than_its_output_is_declined_by_name():
    def run(net, x):
        for each in net.blocks:
            x = each(x)
        return x + net.blocks[2].branch(x)

    module = Net(run, blocks=nn.ModuleList(block() for _ in range(4)))
    plan = sw.plan(module, sw.Recipe(1, pattern="depth"), data=(inputs := torch.randn(30, 6)))
    assert "needs more of its block than the output" in plan.skipped["blocks.2.branch.0.weight"]
    left = module.blocks[2](inputs)
    torch.testing.assert_close(plan.to_module()(inputs), left + module.blocks[2].branch(left))


def test_whisper_times_its_words_by_the_same_heads_in_their_new_places():
    whisper, inputs = FAMILIES["whisper"].build(), FAMILIES["whisper"].inputs()
    whisper.generation_config.alignment_heads = [[0, 1], [1, 0], [2, 1]]
    plan = sw.plan(whisper, sw.Recipe(0, pattern="depth", pins={"*.decoder.layers.1.*": 1}), data=[inputs])
    assert plan.to_module().generation_config.alignment_heads == [[0, 1], [1, 1]]
    assert len(whisper.generation_config.alignment_heads) == 3


def test_gemma_4_loses_the_block_that_does_nothing_and_writes_the_same_text():
    gemma, inputs = FAMILIES["gemma4"].build(), FAMILIES["gemma4"].inputs()
    for parameter in gemma.model.layers[1].parameters():
        nn.init.zeros_(parameter)
    small = sw.plan(gemma, sw.Recipe(0.25, pattern="depth"), data=[inputs]).to_module()
    assert not list(small.model.layers[1].parameters())
    torch.testing.assert_close(small(**inputs).logits, gemma(**inputs).logits)
    assert torch.equal(small.generate(**inputs, max_new_tokens=5), gemma.generate(**inputs, max_new_tokens=5))


def test_a_damaged_record_of_a_removed_block_is_refused(tmp_path):
    module = Net(by_place, blocks=nn.ModuleList(block() for _ in range(3)))
    plan = sw.plan(module, sw.Recipe(0, pattern="depth", pins={"blocks.0.*": 1}), data=torch.randn(4, 6))
    file = plan.save(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b"returns", b"retunrs"))
    with pytest.raises(sw.Error, match="damaged"):
        sw.load(tmp_path).load_into(module)
