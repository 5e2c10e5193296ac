"""The heads and structured patterns, against the masked model and against plain torch and transformers."""

import copy
import json
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
import transformers as hf
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sparsewidgets as sw
from tests.narrowing.narrowable import Net
from tests.sweep.families import FAMILIES, GPT, TEXT, TOKENS, VIT, Family, causal, classifier, vision
from tests.sweep.test_sweep import answers, assert_same, check_export, own_module_cache  # noqa: F401 - a fixture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FOUR = {"num_attention_heads": 4, "num_hidden_layers": 2}
BY_KEYS = TEXT | FOUR | {"num_attention_heads": 8, "num_key_value_heads": 4}
BY_QUERIES = BY_KEYS | {"num_key_value_heads": 2}
# Each has two blocks of four units.
MODELS = {
    "bert": classifier("bert", **FOUR),
    "distilbert": classifier("distilbert", TOKENS, dim=32, hidden_dim=64, n_layers=2, n_heads=4),
    "roberta": Family("AutoModelForMaskedLM", "roberta", TEXT | FOUR),
    "mpnet": Family("AutoModel", "mpnet", TEXT | FOUR),
    "modernbert": classifier("modernbert", **FOUR, local_attention=4, cls_token_id=1, sep_token_id=2),
    "vit": vision("vit", **VIT | FOUR),
    "gpt2": causal("gpt2", GPT, n_head=4, n_layer=2),
    "gpt-neox": causal("gpt_neox", TEXT | FOUR),
    "phi3 by keys": causal("phi3", BY_KEYS),
    "phi3 by queries": causal("phi3", BY_QUERIES),
    "llama by keys": causal("llama", BY_KEYS),
    "llama by queries": causal("llama", BY_QUERIES),
    "qwen2": causal("qwen2", BY_QUERIES),
    "qwen3": causal("qwen3", BY_KEYS, head_dim=8),
    "qwen3.5": causal("qwen3_5_text", BY_QUERIES, head_dim=8, layer_types=["full_attention"] * 2),  # with a gate
    # Its window is as wide as its heads together, and must not shrink with them.
    "mistral": causal(
        "mistral", BY_QUERIES, num_attention_heads=4, num_key_value_heads=1, head_dim=2, sliding_window=8
    ),
}


def padded(family):
    inputs = family.inputs()
    if "attention_mask" in inputs:
        inputs["attention_mask"][1, 8:] = 0
    return inputs


def recipe(sparsity, pattern="heads", **options):
    return sw.Recipe(sparsity, pattern=pattern, score="random", allocation="uniform", repair=False, **options)


def uneven(source, inputs, pattern="heads", shares=(0.25, 0.75), **options):
    """A plan under which the two blocks lose other numbers of heads."""
    leads = sw.plan(source, recipe(0), data=[inputs]).layers.index
    return sw.plan(source, recipe(0.5, pattern, pins=dict(zip(leads, shares, strict=True)), **options), data=[inputs])


def deaf_to_removed_heads(dense, plan):
    """Only the output projections are zeroed, which silences a head wherever its queries, keys and values lie."""
    module, zeroed = copy.deepcopy(dense), plan.apply(copy.deepcopy(dense))
    for group in plan.ranking.structure.groups:
        module.get_parameter(group.readers[0].name).data = zeroed.get_parameter(group.readers[0].name)
    return module


def counted_macs(module, inputs):
    module.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        module(**inputs)
    return counter.get_total_flops() // 2 // len(next(iter(inputs.values())))


@pytest.mark.parametrize("name", MODELS)
def test_blocks_that_keep_other_heads_give_what_the_masked_model_gives(name):
    dense, inputs = MODELS[name].build(), padded(MODELS[name])
    plan = uneven(dense, inputs, "structured")
    small, masked = plan.to_module(), deaf_to_removed_heads(dense, plan)
    assert [group.unit for group in plan.ranking.structure.groups] == ["head", "channel"] * 2
    assert not torch.allclose(masked(**inputs)[0], dense(**inputs)[0], atol=1e-2)
    expected = answers(masked, inputs)
    assert_same(answers(small, inputs), expected)
    assert plan.parameters_kept == small.num_parameters() < dense.num_parameters()
    assert plan.macs == counted_macs(small, inputs)
    assert_same(answers(small, inputs), expected)  # now with eager attention


@pytest.mark.parametrize("name", ["gpt2", "phi3 by queries"])
def test_eager_attention_shows_the_same_heads(name):
    dense, inputs = MODELS[name].build(), padded(MODELS[name])
    by_sdpa = uneven(dense, inputs).to_module().state_dict()
    dense.set_attn_implementation("eager")
    assert_same(uneven(dense, inputs).to_module().state_dict(), by_sdpa)


@pytest.mark.parametrize(
    ("key_value_heads", "kept"), [(16, (8, 8)), (8, (8, 4)), (4, (8, 2)), (2, (8, 2)), (1, (8, 1))]
)
def test_grouped_queries_go_by_whichever_gives_more_units_and_the_stock_class_loads(key_value_heads, kept, tmp_path):
    family = causal("llama", BY_KEYS, num_attention_heads=16, num_key_value_heads=key_value_heads)
    plan = sw.plan(family.build(), recipe(0.5))
    assert {group.units for group in plan.ranking.structure.groups} == {max(key_value_heads, 16 // key_value_heads)}
    config = hf.AutoModelForCausalLM.from_pretrained(plan.save(tmp_path / "out")).config
    assert (config.num_attention_heads, config.num_key_value_heads, config.head_dim) == (*kept, 2)


@pytest.mark.parametrize(
    ("name", "sparsity", "needs_code"),
    [("qwen2", 0.5, False), ("phi3 by queries", 0.25, False), ("llama by queries", 0.25, True), ("gpt2", 0.5, True)],
)
def test_equal_shapes_go_into_a_config_that_takes_them(name, sparsity, needs_code, tmp_path):
    """Llama's refuses six heads for a hidden size of 32, and GPT-2's has no head_dim."""
    family = MODELS[name]
    dense, inputs = family.build(), padded(family)
    plan = sw.plan(dense, recipe(sparsity, "structured"), data=[inputs])
    assert bool(plan.ranking.structure.why_not_from_pretrained(plan.counts)) == needs_code
    assert check_export(plan, tmp_path / "out", family, inputs)[1] == needs_code
    restored = sw.load(tmp_path / "out").load_into(family.build())
    assert_same(answers(restored, inputs), answers(deaf_to_removed_heads(dense, plan), inputs))


@pytest.mark.parametrize("name", ["mpnet", "phi3 by queries"])
def test_a_narrowed_model_can_be_copied_exported_and_narrowed_again(name, tmp_path):
    family = MODELS[name]
    dense, inputs = family.build(), padded(family)
    plan = uneven(dense, inputs, shares=(0.25, 0.5))
    small, expected = plan.to_module(), answers(deaf_to_removed_heads(dense, plan), inputs)
    for twin in (copy.deepcopy(small), pickle.loads(pickle.dumps(small))):
        assert_same(answers(twin, inputs), expected)
    loaded, has_code = check_export(plan, tmp_path / "once", family, inputs)
    assert has_code
    for folder, source in {"from_folder": tmp_path / "once", "from_module": loaded}.items():
        again = sw.plan(source, recipe(0.4), data=[inputs])
        twice, _ = check_export(again, tmp_path / folder, family, inputs)
        assert_same(answers(twice, inputs), answers(deaf_to_removed_heads(loaded, again), inputs))
        assert twice.num_parameters() < loaded.num_parameters()


@pytest.mark.hub
def test_the_modelling_file_needs_no_sparsewidgets(tmp_path):
    dense, inputs = MODELS["mpnet"].build(), padded(MODELS["mpnet"])
    plan = uneven(dense, inputs, "structured")
    torch.save((inputs, plan.to_module()(**inputs)[0].detach()), plan.save(tmp_path / "out").parent / "case.pt")
    program = (
        "import os, sys; sys.modules['sparsewidgets'] = None; os.environ['HF_MODULES_CACHE'] = 'modules'\n"
        "import torch, transformers\n"
        "inputs, expected = torch.load('case.pt')\n"
        "model = transformers.AutoModel.from_pretrained('out', trust_remote_code=True)\n"
        "torch.testing.assert_close(model(**inputs)[0], expected)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_damaged_record_of_heads_is_refused(tmp_path):
    folder = uneven(MODELS["gpt2"].build(), padded(MODELS["gpt2"])).save(tmp_path / "out")
    config = json.loads((folder / "config.json").read_text())
    config["narrowed"]["blocks"]["transformer.h.0.attn"]["numbers"]["split_size"] = "24"
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="damaged"):
        hf.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)


class OwnAttention(nn.Module):
    """Keys and values are fused by head, and each head has a temperature."""

    def __init__(self, dim=24, n_head=6):
        super().__init__()
        self.n_head, self.dim = n_head, dim
        self.out, self.kv, self.q = nn.Linear(dim, dim), nn.Linear(dim, 2 * dim), nn.Linear(dim, dim, bias=False)
        self.temperature = nn.Parameter(torch.rand(n_head, 1, 1) * 8)

    def forward(self, x):
        query = self.q(x).unflatten(-1, (self.n_head, -1))
        key, value = self.kv(x).unflatten(-1, (self.n_head, -1, 2)).unbind(-1)
        weights = (torch.einsum("bqhd,bkhd->bhqk", query, key) * self.temperature).softmax(-1)
        return self.out(torch.einsum("bhqk,bkhd->bqhd", weights, value).reshape(*x.shape[:2], self.dim))


def own_model(attention=OwnAttention):
    return Net(lambda n, x: (x := x + n.a(x)) + n.b(x), a=attention(), b=attention())


def test_attention_of_ones_own_loses_heads_and_loads_into_its_class(tmp_path):
    dense, inputs = own_model(), torch.randn(3, 5, 24)
    plan = sw.plan(dense, recipe(0.5, pins={"b.out.weight": 1}), data=[inputs])
    restored = sw.load(plan.save(tmp_path / "out")).load_into(own_model())
    assert (restored.b.n_head, restored.b.dim, len(restored.b.temperature)) == (1, 4, 1)
    assert_same(restored(inputs), deaf_to_removed_heads(dense, plan)(inputs))


def test_a_failed_load_leaves_the_heads_as_they_were(tmp_path):
    family = MODELS["mpnet"]
    inputs = padded(family)
    other = Family("AutoModel", "mpnet", family.settings | {"vocab_size": 47}).build()
    expected = answers(other, inputs)
    with pytest.raises(sw.Error, match="shape"):
        sw.load(uneven(family.build(), inputs)).load_into(other)
    assert_same(answers(other, inputs), expected)


class FixedAttention(OwnAttention):
    def forward(self, x):
        self.n_head = 6
        return super().forward(x)


@pytest.mark.parametrize(
    ("family", "reason"),
    [
        (FAMILIES["t5"], "position biases"),
        (FAMILIES["bloom"], "ALiBi"),
        (causal("olmo2", TEXT | FOUR), "one norm spans all its heads"),
        (classifier("bert", num_attention_heads=1), "one head"),
    ],
    ids=["t5", "bloom", "olmo2", "one head"],
)
def test_other_attention_is_declined_by_name_and_channels_still_go(family, reason):
    dense, inputs = family.build(), family.inputs()
    with pytest.raises(sw.Error, match=f"weight': [^;]*{reason}"):
        sw.plan(dense, recipe(0.5), data=[inputs])
    plan = sw.plan(dense, recipe(0.5, "structured"), data=[inputs])
    assert {group.unit for group in plan.ranking.structure.groups} == {"channel"}
    assert any(reason in why for why in plan.skipped.values())


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: nn.TransformerEncoderLayer(24, 4, 32, batch_first=True), "nn.MultiheadAttention"),
        (lambda: own_model(FixedAttention), "relies on that size"),
    ],
)
def test_modules_whose_code_holds_the_heads_are_declined(build, reason):
    with pytest.raises(sw.Error, match=reason):
        sw.plan(build(), recipe(0.5), data=[torch.randn(3, 5, 24)])


@pytest.mark.parametrize(("name", "precision"), [("mpnet", "int8"), ("phi3 by queries", "int4")])
def test_rounded_exports_keep_their_heads(name, precision, tmp_path):
    pytest.importorskip("compressed_tensors")
    family = replace(MODELS[name], settings=MODELS[name].settings | {"hidden_size": 128, "intermediate_size": 128})
    dense, inputs = family.build(), padded(family)
    plan = uneven(dense, inputs, "structured", precision=precision)
    check_export(plan, tmp_path / "plain", family, inputs)
    restored = sw.load(plan.save(tmp_path / "compact", compact=True)).to_module()
    assert_same(answers(restored, inputs), answers(plan.to_module(), inputs))


def test_a_model_without_attention_loses_channels_alone():
    def run(net, x):
        return net.c(net.b(net.a(x).relu()).unsqueeze_(1).squeeze_(1).tanh())

    dense, inputs = Net(run, a=nn.Linear(4, 8), b=nn.Linear(8, 8), c=nn.Linear(8, 2)), torch.randn(6, 4)
    plan = sw.plan(dense, recipe(0.5, "structured"), data=[inputs])
    assert list(plan.groups) == ["a.weight"]
    assert_same(plan.to_module()(inputs), plan.apply(copy.deepcopy(dense))(inputs))


def test_only_trials_leave_out_the_unused_rows_of_a_large_embedding(monkeypatch):
    monkeypatch.setattr("sparsewidgets.narrowing.trial._LARGE_TABLE", 0)
    monkeypatch.setattr("sparsewidgets.narrowing.trial._FIRST_ROWS", 3)
    family = MODELS["gpt2"]
    dense, inputs = family.build(), family.inputs()
    plan = uneven(dense, {name: each[:1, :4] for name, each in inputs.items()})
    assert_same(answers(plan.to_module(), inputs), answers(deaf_to_removed_heads(dense, plan), inputs))


@pytest.mark.hub
@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-4), ("int8", 0.1)])
def test_blocks_that_keep_other_heads_run_as_onnx(precision, tolerance, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    dense, inputs = MODELS["mpnet"].build(), padded(MODELS["mpnet"])
    plan = uneven(dense, inputs, "structured", precision=precision)
    session = onnxruntime.InferenceSession(plan.save(tmp_path / "out", format="onnx") / "model.onnx")
    inputs = {name: each[:3, :9] for name, each in inputs.items()}
    found = torch.from_numpy(session.run(None, {name: each.numpy() for name, each in inputs.items()})[0])
    expected = deaf_to_removed_heads(dense, uneven(dense, inputs, "structured"))(**inputs)[0]
    assert (found - expected).norm() < tolerance * expected.norm()
