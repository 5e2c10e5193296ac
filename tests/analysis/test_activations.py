"""Dead units against torch's own count, and padded batches against their samples one by one."""

import pytest
import torch
import transformers
from torch import nn

import sparsewidgets as sw


def convolution(kind, channels, dead):
    layer = kind(3, channels, 1)
    layer.bias.data[:] = 50 - 100 * (torch.arange(channels) == dead)
    return layer


class Branches(nn.Module):
    def __init__(self, join, kind=nn.Conv2d):
        super().__init__()
        self.a, self.b, self.join = convolution(kind, 4, None), convolution(kind, 4, 1), join
        self.gate = nn.Sequential(nn.Linear(4, 2), nn.ReLU(), nn.Linear(2, 4), nn.Sigmoid())
        self.relu = nn.ReLU()

    def forward(self, x):
        return self.relu(self.join(self, self.a(x), self.b(x)))


def joined(net, a, b):
    return torch.cat([a, b], 1)


def gated(net, a, b):
    return b * net.gate(a.mean((2, 3)) / 50)[..., None, None]


@pytest.mark.parametrize(
    ("net", "shape", "axis", "dead"),
    [
        (Branches(joined), (2, 3, 8, 8), 1, [5]),
        (Branches(joined, nn.Conv1d), (2, 3, 4), 1, [5]),
        (Branches(gated), (2, 3, 4, 4), 1, [1]),
        (Branches(lambda net, a, b: b.flatten(2).transpose(1, 2)), (2, 3, 5, 5), 2, [1]),
        (Branches(lambda net, a, b: b.permute(0, 2, 3, 1)), (2, 3, 5, 5), 3, [1]),
        (Branches(lambda net, a, b: b), (3, 5, 5), 0, [1]),
        (nn.Sequential(nn.ZeroPad2d(1)), (2, 3, 5, 5), 1, []),
        (nn.Sequential(nn.ConstantPad1d(1, 0), nn.Tanh()), (2, 3, 5), 1, []),
    ],
)
def test_dead_channels_are_those_that_torch_counts(net, shape, axis, dead):
    batch = torch.randn(shape)
    output = net(batch).movedim(axis, 0).flatten(1)
    assert (output == 0).all(1).nonzero().flatten().tolist() == dead
    *_, last, whole = sw.activations(net, batch).values()
    assert [(each.dead_units, each.units) for each in (last, whole)] == [(dead, len(output))] * 2


def test_padding_is_not_counted():
    sizes = {"hidden_size": 8, "word_embed_proj_dim": 8, "ffn_dim": 64, "num_attention_heads": 2}
    net = transformers.OPTModel(transformers.OPTConfig(vocab_size=30, num_hidden_layers=1, **sizes)).eval()
    tokens = torch.tensor([[5, 6, 7, 8, 9, 10], [11, 12, 13, 14, 15, 16]])
    batch = {"input_ids": tokens, "attention_mask": (torch.arange(6) < torch.tensor([[2], [1]])).long()}
    found = sw.activations(net, batch)
    alone = [sw.activations(net, {"input_ids": row[None]}) for row in (tokens[0, :2], tokens[1, :1])]
    for name, seen in found.items():
        expected = torch.cat([each[name].values.reshape(-1, seen.units) for each in alone])
        assert seen.histogram.counts.sum() == expected.numel(), name
        assert seen.dead_units == (expected == 0).all(0).nonzero().flatten().tolist(), name
        torch.testing.assert_close(seen.real_values, expected.flatten())
    assert found["(model)"].values.shape == (2, 6, 8)


def test_a_decoder_does_not_take_the_encoders_padding():
    config = transformers.T5Config(vocab_size=30, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    tokens = torch.tensor([[5, 6, 7], [8, 9, 0]])
    batch = {"input_ids": tokens, "attention_mask": tokens > 0, "decoder_input_ids": tokens + 1}
    found = sw.activations(transformers.T5Model(config), batch)
    assert [found[name].histogram.counts.sum() for name in ("encoder", "decoder")] == [5 * 8, 6 * 8]
