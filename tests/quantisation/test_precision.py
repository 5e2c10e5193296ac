"""Rounding to a precision, against compressed-tensors' own arithmetic and torch's casts."""

import pickle
import warnings

import pytest
import torch
from compressed_tensors.quantization import QuantizationArgs, fake_quantize
from compressed_tensors.quantization.utils import calculate_qparams
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sparsewidgets as sw
from sparsewidgets.plans.plan import candidate_of
from tests.narrowing.narrowable import inputs_for, transformer

SCALED = ["fp8", "int8", "int4"]
ALL = ["fp16", "bf16", *SCALED]


def mlp(width=128, hidden=192):
    return nn.Sequential(
        nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, 64), nn.ReLU(), nn.Linear(64, 10)
    ).eval()


def correlated(count=4096, width=128):
    mixing = torch.randn(16, width)
    return list((torch.randn(count, 16) @ mixing + 0.3 * torch.randn(count, width)).split(256))


def batches(parts):
    return [(each,) for each in parts]


def by_the_library(weight, precision, group=64):
    options = {"num_bits": 4 if precision == "int4" else 8, "type": "float" if precision == "fp8" else "int"}
    options |= {"strategy": "group", "group_size": group} if precision == "int4" else {"strategy": "channel"}
    arguments, grouped = (
        QuantizationArgs(**options),
        weight.unflatten(1, (-1, group if precision == "int4" else weight.shape[1])),
    )
    return fake_quantize(weight, *calculate_qparams(grouped.amin(-1), grouped.amax(-1), arguments), arguments)


@pytest.mark.parametrize("precision", SCALED)
def test_rounding_is_that_of_compressed_tensors(precision, device):
    dense = mlp().to(device)
    masked = sw.plan(dense, sw.Recipe(0.3)).to_module()
    rounded = sw.plan(dense, sw.Recipe(0.3, precision=precision)).to_module()
    for place in (0, 2, 4):
        torch.testing.assert_close(rounded[place].weight, by_the_library(masked[place].weight.detach(), precision))
        assert torch.equal(rounded[place].bias, dense[place].bias)


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", torch.float16), ("bf16", torch.bfloat16)])
def test_sixteen_bits_take_all_floats_and_still_take_the_same_batches(precision, dtype, tmp_path):
    dense = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(32, 5)).train()
    dense(pictures := torch.randn(16, 3, 4, 4))
    plan = sw.plan(dense.eval(), sw.Recipe(0.5, precision=precision), data=pictures)
    expected = sw.plan(dense, sw.Recipe(0.5)).to_module().to(dtype)
    torch.testing.assert_close(plan.to_module().state_dict(), expected.state_dict(), rtol=0, atol=0)
    for compact in (False, True):
        saved = sw.load(plan.save(tmp_path / str(compact), compact=compact)).state_dict()
        torch.testing.assert_close(saved, expected.state_dict(), rtol=0, atol=0)
    real = expected(pictures.to(dtype)).float().sum().item()
    assert plan.measure(lambda module: module(pictures).float().sum()) == pytest.approx(real, abs=0.05)
    assert dense[1].running_mean.dtype == torch.float32


def test_activations_that_overflow_fp16_are_measured_as_they_would_be():
    dense = nn.Linear(64, 2)
    nn.init.constant_(dense.weight, 100)
    plan = sw.plan(dense, sw.Recipe(0, precision="fp16"))
    assert plan.measure(lambda module: module(torch.full((1, 64), 100.0)).isinf().sum()) == 2


@given(
    precision=st.sampled_from(ALL),
    pattern=st.sampled_from(["unstructured", "2:4", "block:4x4", "out-channels", "in-channels", "per-output"]),
    sparsity=st.sampled_from([0, 0.2, 0.5]),
    repair=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float64]),
)
@pytest.mark.filterwarnings("ignore")
def test_pruned_weights_stay_zero_and_the_compact_file_has_the_previewed_size_and_values(
    tmp_path_factory, precision, pattern, sparsity, repair, dtype
):
    dense = nn.Sequential(
        nn.Conv1d(8, 16, 2, groups=2), nn.ConvTranspose1d(16, 8, 2), nn.Flatten(), nn.Linear(24, 7), nn.Linear(7, 3)
    ).to(dtype)
    recipe = sw.Recipe(sparsity, pattern=pattern, precision=precision, repair=repair)
    plan, folder = (
        sw.plan(dense.eval(), recipe, data=torch.randn(256, 8, 3, dtype=dtype)),
        tmp_path_factory.mktemp("out"),
    )
    previewed = plan.to_module().state_dict()
    for name, values in previewed.items():
        assert values.isfinite().all()
        assert not values[~plan.mask(name)].any()
    for compact, size in ((True, "bitmask"), (False, "dense")):
        plan.save(folder, compact=compact, overwrite=True)
        assert next(folder.glob("model*.safetensors")).stat().st_size == plan.bytes[size]
        torch.testing.assert_close(sw.load(folder).state_dict(), previewed, rtol=0, atol=0)


def test_inputs_that_do_not_fill_the_groups_get_smaller_ones_or_stay():
    dense = nn.Sequential(nn.Linear(96, 30), nn.Linear(30, 40), nn.Linear(40, 4))
    with pytest.warns(UserWarning, match=r"not rounded to int4. The largest is '1.weight': its inputs \(30\)"):
        plan = sw.plan(dense, sw.Recipe(0, precision="int4"))
    rounded = plan.to_module()
    assert plan.not_rounded == {"1.weight": "its inputs (30) do not fill groups of 8"}
    assert torch.equal(rounded[1].weight, dense[1].weight)
    for place, group in ((0, 32), (2, 8)):
        torch.testing.assert_close(rounded[place].weight, by_the_library(dense[place].weight.detach(), "int4", group))


def test_only_the_selected_layers_are_rounded_whatever_the_pattern_can_take():
    dense = nn.Sequential(nn.Embedding(9, 64), nn.Linear(64, 6), nn.Linear(6, 64), nn.Linear(64, 4))
    rounded = sw.plan(dense, sw.Recipe(pattern="2:4", precision="int8", exclude="3.weight")).to_module()
    assert [torch.equal(rounded[at].weight, dense[at].weight) for at in (0, 2, 3)] == [True, False, True]


@pytest.mark.parametrize("repair", [False, True])
@pytest.mark.parametrize(
    ("precision", "dtype", "value", "cause"),
    [
        ("fp16", torch.float32, 7e4, r"'weight' holds 7e\+04, and fp16 ends at 65504. Choose bf16"),
        ("bf16", torch.float64, 1e39, "bf16 ends at"),
        ("int4", torch.float16, -65280, "would be rounded past the largest float16 number"),
        ("int8", torch.float32, torch.inf, "NaN or infinite weights"),
        ("fp8", torch.float32, torch.nan, "NaN or infinite weights"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_weight_that_would_overflow_is_an_error_and_nothing_is_written(
    precision, dtype, value, cause, repair, tmp_path
):
    dense = nn.Linear(8, 2, dtype=dtype)
    dense.weight.data[0, 0] = value
    plan = sw.plan(dense, sw.Recipe(0, precision=precision, repair=repair), data=torch.rand(64, 8, dtype=dtype) / 100)
    for use in (plan.to_module, lambda: plan.save(tmp_path / "out", compact=True)):
        with pytest.raises(sw.Error, match=cause):
            use()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", SCALED)
def test_rows_of_zeros_and_of_tiny_weights_stay_finite(precision):
    dense = nn.Linear(8, 3, dtype=torch.float16)
    dense.weight.data[0], dense.weight.data[1] = 0, 6e-8
    rounded = sw.plan(dense, sw.Recipe(0, precision=precision)).to_module().weight
    torch.testing.assert_close(rounded[:2], dense.weight[:2], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "gain"),
    [
        ({"sparsity": 0, "precision": "int4"}, 0.5),
        ({"sparsity": 0, "precision": "fp8"}, 0.6),
        ({"sparsity": 0.5, "pattern": "2:4", "precision": "int4"}, 0.5),
        ({"sparsity": 0.5, "pattern": "width:32", "score": "obs", "precision": "int4"}, 0.7),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_repair_makes_up_for_rounding_on_unseen_inputs_and_stays_on_the_grid(options, gain, device):
    dense, (*seen, unseen) = mlp().to(device), [each.to(device) for each in correlated()]
    plans = [sw.plan(dense, sw.Recipe(**options, repair=repair), data=batches(seen)) for repair in (False, True)]
    plain, repaired = ((plan.to_module()(unseen) - dense(unseen)).norm() for plan in plans)
    assert repaired < gain * plain
    if options["precision"] == "int4":
        weight = plans[1].to_module()[0].weight
        assert max(len(group.unique()) for group in weight.reshape(-1, 64)) <= 16
    table = plans[1].repairs()
    assert (table["error_after"] < table["error_before"]).all()


def test_compensation_is_gptq_as_the_paper_has_it():
    from sparsewidgets.numerics.precisions import PRECISIONS
    from sparsewidgets.quantisation.grids import Grid
    from sparsewidgets.recovery import gptq

    layer, inputs = sw.load(nn.Linear(128, 6)).layers["weight"], torch.cat(correlated(1024))
    gram, kept = inputs.T @ inputs / len(inputs), torch.rand(6, 128) > 0.2
    weights, grid = layer.read() * kept, Grid(layer, PRECISIONS["int4"], 64)
    levels, scales = gptq.compensated(weights[None], kept[None], gram[None].clone(), grid)

    left, steps, expected = weights.double(), scales[0].double().repeat_interleave(64, 1), torch.zeros(6, 128).double()
    damped = gram.double() + torch.diag(gptq.DAMPING * gram.diagonal() + 1e-4 * gram.diagonal().median())
    inverse = damped.inverse()
    for column in gram.diagonal().argsort(descending=True):
        expected[:, column] = (left[:, column] / steps[:, column]).round().clamp(-8, 7) * kept[:, column]
        error = left[:, column] - expected[:, column] * steps[:, column]
        left = left - torch.outer(error, inverse[column] / inverse[column, column])
        inverse = inverse - torch.outer(inverse[:, column], inverse[column]) / inverse[column, column]
    assert torch.equal(levels[0].double(), expected)


@pytest.mark.parametrize("precision", ALL)
@pytest.mark.parametrize(("name", "pattern"), [("llama", "width"), ("gpt2", "width:8"), ("llama", "depth")])
@pytest.mark.filterwarnings("ignore")
def test_a_narrowed_model_is_rounded_at_its_new_sizes_which_the_preview_has(name, pattern, precision, tmp_path):
    dense, inputs = transformer(name), inputs_for(name)
    whole = sw.plan(dense, sw.Recipe(pattern=pattern, precision=precision), data=inputs)
    for sparsity in (0.34, 0.5):
        plan, floats = whole.at(sparsity), sw.plan(dense, sw.Recipe(sparsity, pattern=pattern), data=inputs)
        rounded = sw.plan(floats, sw.Recipe(0, precision=precision))
        torch.testing.assert_close(plan.to_module().state_dict(), rounded.to_module().state_dict(), rtol=0, atol=0)
        for kind, size in plan.bytes.items():
            folder = plan.save(tmp_path / "out", compact=kind == "bitmask", overwrite=True)
            stored = next(folder.glob("model*.safetensors")).read_bytes()
            header = 8 + int.from_bytes(stored[:8], "little")
            at_zero = whole.at(0).save(tmp_path / "whole", compact=kind == "bitmask", overwrite=True)
            whole_stored = next(at_zero.glob("model*.safetensors")).read_bytes()
            whole_values = len(whole_stored) - 8 - int.from_bytes(whole_stored[:8], "little")
            assert whole.at(0).bytes[kind] - size == whole_values - (len(stored) - header)
            assert abs(whole.at(0).bytes[kind] - len(whole_stored)) < 200
            expected = candidate_of(rounded, "compact" if kind == "bitmask" else "safetensors").model().to_module()
            torch.testing.assert_close(sw.load(folder).to_module().state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_precision_is_part_of_the_recipe_and_of_its_file(tmp_path):
    recipe = sw.Recipe(0, precision=" INT4 ")
    recipe.save(tmp_path / "recipe.json")
    assert sw.Recipe.load(tmp_path / "recipe.json") == pickle.loads(pickle.dumps(recipe)) == recipe != sw.Recipe(0)
    assert repr(recipe) == "Recipe(sparsity=0.0, precision='int4')"
    with pytest.raises(sw.Error, match="Choose from: fp16, bf16, fp8, int8, int4"):
        sw.Recipe(precision="int3")


def test_what_changes_a_module_in_place_refuses_a_precision():
    dense, recipe = mlp(), sw.Recipe(precision="int8")
    before = dense[0].weight.clone()
    with pytest.raises(sw.Error, match="load_into"):
        sw.plan(dense, recipe).apply(dense)
    with pytest.raises(sw.Error, match="own dtype"):
        sw.Pruner(dense, recipe, torch.optim.SGD(dense.parameters(), 0.1))
    assert torch.equal(dense[0].weight, before)


def test_rounding_alone_is_measured_and_not_taken_for_the_dense_model():
    images, _ = sw.demo.data("test")
    examples = sw.Examples(list(images), processor=lambda image: image, kind="encoder")
    with warnings.catch_warnings(action="ignore"):
        assert 0.9 < sw.plan(sw.demo.model(), sw.Recipe(0, precision="int4"), data=examples).measure() < 0.99999
