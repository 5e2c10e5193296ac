import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import sparsewidgets as sw
from sparsewidgets.analysis.macs import count_macs


class Calling(nn.Module):
    def __init__(self, part, call):
        super().__init__()
        self.part, self.call = part, call

    def forward(self, x):
        return self.call(self.part, x)


def macs(module, *shape):
    return count_macs(sw.load(module), torch.randn(shape))


@pytest.mark.parametrize(
    ("module", "shape", "expected"),
    [
        (nn.Linear(8, 4), (3, 5, 8), 15 * 32),
        (nn.Linear(8, 4, bias=False), (8,), 32),
        (nn.Conv1d(4, 6, 3), (4, 10), 8 * 6 * 4 * 3),
        (nn.Conv2d(4, 6, 3, stride=2, groups=2), (2, 4, 9, 9), 2 * 16 * 6 * 2 * 9),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (2, 4, 5, 5), 2 * 25 * 4 * 3 * 9),
        (nn.utils.parametrizations.weight_norm(nn.Linear(8, 4)), (3, 8), 96),
    ],
)
@pytest.mark.parametrize("inference", [False, True])
def test_single_layers(module, shape, expected, inference):
    with torch.inference_mode(inference):
        found = macs(module, *shape)
    assert (found.total, found.by_layer) == (expected, {"weight": expected})


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3), (nn.RNN, 1)])
def test_recurrent_layers(kind, gates):
    found = macs(kind(5, 7, 2, bidirectional=True), 11, 3, 5)
    assert found.total == 33 * 2 * gates * 7 * (5 + 7 + 14 + 7) == sum(found.by_layer.values())
    assert found.by_layer["weight_ih_l1_reverse"] == 33 * gates * 7 * 14


def test_packed_sequences_count_their_real_steps():
    packed = Calling(nn.LSTM(5, 7), lambda part, x: part(pack_padded_sequence(x, [4, 2, 1])))
    assert macs(packed, 4, 3, 5).total == 7 * 28 * 12


@pytest.mark.parametrize("length", [5, 12])
@pytest.mark.parametrize("weights", [False, True])
def test_attention_grows_with_the_square_of_the_length(length, weights):
    module = Calling(nn.MultiheadAttention(8, 2, batch_first=True), lambda part, x: part(x, x, x, need_weights=weights))
    found = macs(module, 3, length, 8)
    assert found.by_layer == {"part.in_proj_weight": 3 * length * 192, "part.out_proj.weight": 3 * length * 64}
    assert found.total == 3 * length * 256 + 3 * 2 * length**2 * 8


def test_encoder_fast_path():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    assert macs(nn.TransformerEncoder(layer, 2).eval(), 3, 5, 8).total == 2 * (15 * (256 + 256) + 3 * 2 * 25 * 8)


def test_weights_are_followed_through_casts_scaling_and_joins():
    def call(parts, x):
        joined = torch.cat([parts[0].weight * 2, parts[1].weight]).double()
        return torch.einsum("bi,oi->bo", x.double(), joined)

    found = macs(Calling(nn.ModuleList([nn.Linear(8, 4), nn.Linear(8, 2)]), call), 3, 8)
    assert found.by_layer == {"part.0.weight": 96, "part.1.weight": 48}


def test_bilinear_and_shared_layers():
    assert macs(Calling(nn.Bilinear(4, 4, 3), lambda part, x: part(x, x)), 5, 4).by_layer == {"part.weight": 240}
    shared = nn.Linear(4, 4)
    assert macs(nn.Sequential(shared, nn.LayerNorm(4), shared), 2, 4).by_layer == {"0.weight": 64}


@pytest.mark.hub
def test_resnet_50():
    found = count_macs(sw.load("microsoft/resnet-50"), torch.zeros(1, 3, 224, 224))
    assert found.total == sum(found.by_layer.values()) == 4_089_184_256
    assert len(found.by_layer) == 54


@pytest.mark.hub
def test_distilgpt2():
    found = count_macs(sw.load("distilbert/distilgpt2"), {"input_ids": torch.arange(16)[None]})
    assert found.by_layer["transformer.wte.weight"] == 16 * 50257 * 768
    assert found.total == 16 * (42_467_328 + 50257 * 768) + 6 * 2 * 16**2 * 768
