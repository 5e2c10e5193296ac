"""An export loads right by the code on its card, or it is not saved."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import peft
import psutil
import pytest
import torch
import transformers as hf
from torch import nn

import sparsewidgets as sw
from tests.narrowing.narrowable import TEXT, inputs_for, transformer
from tests.targets.cards import loaded_by_its_card, loading_code

pytestmark = pytest.mark.filterwarnings("ignore:The export has no", "ignore:Without repair")
UNEQUAL = sw.Recipe(0.5, pattern="width", pins={"*.0.mlp.*": 0.25})
TOKENS, PICTURES = torch.arange(3, 15).view(2, 6), torch.linspace(-1, 1, 1536).view(2, 3, 16, 16)


@pytest.fixture(autouse=True)
def code_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))


@pytest.fixture(params=["run", "on the meta device"])
def memory(request, monkeypatch):
    if request.param != "run":
        real = psutil.virtual_memory()
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=real.total, available=100))
    return request.param


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    return hf.ResNetForImageClassification(config).eval()


def swin():
    config = hf.SwinConfig(image_size=16, patch_size=4, embed_dim=8, depths=[4], num_heads=[2], window_size=2)
    return hf.SwinForImageClassification(config).eval()


# Each with a recipe whose shapes its config cannot say.
NARROWED = {
    "resnet": (resnet, sw.Recipe(0.5, pattern="width"), PICTURES),
    "llama": (lambda: transformer("llama"), UNEQUAL, TOKENS),
    "swin": (swin, sw.Recipe(0.5, pattern="depth"), PICTURES),
}


def narrowed(name):
    make, recipe, inputs = NARROWED[name]
    return sw.plan(make(), recipe, data=inputs), inputs


def other_head(module):
    module.classifier = nn.Linear(16, 5)


def fewer_blocks(module):
    del module.bert.encoder.layer[1:]


def extra_layer(module):
    module.calibrator = nn.Linear(2, 2)


def other_activation(module):
    module.bert.pooler.activation = nn.Sigmoid()


def assert_not_saved(module, folder, cause):
    (folder / "notes.txt").write_text("mine")
    plan = sw.plan(module, sw.Recipe(0.3))
    with pytest.raises(sw.Error, match=f"was not saved.*{cause}.*compact=True"):
        plan.save(folder, overwrite=True)
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]
    return plan


@pytest.mark.parametrize(
    ("change", "cause"), [(other_head, "classifier"), (fewer_blocks, r"make up 'bert\.encoder\.layer\.1")]
)
def test_a_tensor_that_the_loader_would_make_up_fails_the_save(tmp_path, memory, change, cause):
    change(module := transformer("bert"))
    assert_not_saved(module, tmp_path, cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(extra_layer, "no place for 'calibrator"), (other_activation, "forward pass.*differs"), (other_head, "")],
)
def test_a_module_that_its_config_does_not_build_is_only_saved_compact(tmp_path, change, cause):
    change(module := transformer("bert"))
    plan = assert_not_saved(module, tmp_path, cause)
    change(blank := transformer("bert"))
    loaded = loaded_by_its_card(folder := plan.save(tmp_path / "compact", compact=True), blank)
    with pytest.raises(sw.Error, match="no architecture"):
        sw.load(folder).to_module()
    torch.testing.assert_close(loaded(TOKENS).logits, plan.to_module()(TOKENS).logits)


def test_a_model_that_only_differs_in_generate_fails_the_save(tmp_path):
    def with_cache(part, inputs, output):
        return output * 3 if output.shape[1] == 1 else output

    module = transformer("llama")
    module.model.norm.register_forward_hook(with_cache)
    assert_not_saved(module, tmp_path, "In generate")


def test_a_save_from_a_thread_is_checked_too(tmp_path):
    fewer_blocks(module := transformer("bert"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_not_saved, module, tmp_path, "make up").result()
        plan, inputs = narrowed("llama")
        folder = pool.submit(plan.save, tmp_path / "good").result()
    torch.testing.assert_close(loaded_by_its_card(folder)(inputs).logits, plan.to_module()(inputs).logits)


def test_the_check_is_silent_and_leaves_the_random_state_alone(tmp_path, capfd):
    plan = sw.plan(transformer("t5"), sw.Recipe(0.3))
    before = torch.get_rng_state()
    plan.save(tmp_path)
    assert (capfd.readouterr(), torch.equal(torch.get_rng_state(), before)) == (("", ""), True)


def test_a_model_that_draws_random_numbers_is_saved(tmp_path):
    sizes = {name: TEXT[name] for name in ("hidden_size", "intermediate_size", "num_attention_heads")}
    module = hf.ViTMAEModel(hf.ViTMAEConfig(**sizes, num_hidden_layers=1, image_size=16, patch_size=4)).eval()
    plan = sw.plan(module, sw.Recipe(0.3))
    torch.testing.assert_close(loaded_by_its_card(plan.save(tmp_path)).state_dict(), plan.to_module().state_dict())


def test_an_encoder_without_a_pooler_gets_none(tmp_path, memory):
    plan = sw.plan(hf.BertModel(hf.BertConfig(**TEXT), add_pooling_layer=False).eval(), sw.Recipe(0.3))
    torch.testing.assert_close(loaded_by_its_card(plan.save(tmp_path)).state_dict(), plan.to_module().state_dict())


@pytest.mark.parametrize("name", NARROWED)
def test_shapes_that_no_config_says_load_with_the_modelling_file_or_not_at_all(tmp_path, memory, name):
    plan, inputs = narrowed(name)
    previewed, folder = plan.to_module(), plan.save(tmp_path / "out")
    assert "trust_remote_code=True" in loading_code(folder)
    for loaded in (loaded_by_its_card(folder), sw.load(folder).to_module(), sw.load(folder, trust=True).to_module()):
        torch.testing.assert_close(loaded(inputs).logits, previewed(inputs).logits)
    previewed.save_pretrained(tmp_path / "by transformers")
    auto = hf.AutoModelForCausalLM if name == "llama" else hf.AutoModelForImageClassification
    for loader in (auto, hf.AutoModel, type(previewed)):
        for place in (folder, tmp_path / "by transformers"):
            with pytest.raises(ValueError, match="trust_remote_code=True"):
                loader.from_pretrained(place)
    restored = sw.load(tmp_path / "by transformers").to_module()
    torch.testing.assert_close(restored(inputs).logits, previewed(inputs).logits)


def test_the_modelling_file_needs_no_sparsewidgets(tmp_path):
    plan, inputs = narrowed("llama")
    code = f"""
import sys, torch, transformers
sys.modules["sparsewidgets"] = None
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], trust_remote_code=True)
print(model.generate(torch.tensor({inputs.tolist()}), max_new_tokens=5).tolist())
"""
    command = [sys.executable, "-c", code, plan.save(tmp_path / "out")]
    done = subprocess.run(command, capture_output=True, check=True, env={"HF_HOME": str(tmp_path / "home")})
    assert json.loads(done.stdout) == plan.to_module().generate(inputs, max_new_tokens=5).tolist()


def test_neither_loading_nor_saving_runs_a_folders_modelling_file(tmp_path):
    plan, inputs = narrowed("llama")
    folder = plan.save(tmp_path / "out")
    (folder / "modeling_narrowed.py").write_text("raise RuntimeError('it ran')")
    again = sw.plan(folder, sw.Recipe(0)).save(tmp_path / "again")
    torch.testing.assert_close(loaded_by_its_card(again)(inputs).logits, plan.to_module()(inputs).logits)


@pytest.mark.parametrize("route", ["to_module", "modelling file", "save_pretrained"])
@pytest.mark.parametrize("name", NARROWED)
def test_a_narrowed_export_that_was_trained_is_saved_again(tmp_path, name, route):
    plan, inputs = narrowed(name)
    first = plan.save(tmp_path / "first")
    module = sw.load(first).to_module() if route == "to_module" else loaded_by_its_card(first)
    module(inputs).logits.square().sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()
    if route == "save_pretrained":
        module.save_pretrained(tmp_path / "trained")
        (tmp_path / "trained/README.md").write_bytes((first / "README.md").read_bytes())
        torch.testing.assert_close(loaded_by_its_card(tmp_path / "trained")(inputs).logits, module(inputs).logits)
    source = tmp_path / "trained" if route == "save_pretrained" else module
    second = sw.plan(source, sw.Recipe(0)).save(tmp_path / "second")
    torch.testing.assert_close(loaded_by_its_card(second)(inputs).logits, module(inputs).logits)


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize("recipe", [sw.Recipe(0.3), sw.Recipe(0.5, pattern="width")], ids=["masks", "width"])
@pytest.mark.parametrize("kind", ["transformers", "subclass", "plain"])
def test_every_cards_code_gives_the_previewed_model(tmp_path, kind, recipe, compact):
    class Doubled(hf.LlamaForCausalLM):
        def forward(self, *arguments, **named):
            return super().forward(*arguments, **named).logits * 2

    make = {
        "transformers": lambda: transformer("llama"),
        "subclass": lambda: Doubled(hf.LlamaConfig(**TEXT)).eval(),
        "plain": lambda: nn.Sequential(nn.Embedding(40, 4), nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)),
    }[kind]
    plan = sw.plan(make(), recipe, data=TOKENS)
    loaded = loaded_by_its_card(plan.save(tmp_path / "out", compact=compact), make())
    torch.testing.assert_close(loaded(TOKENS)[0], plan.to_module()(TOKENS)[0])


def test_the_card_of_an_adapter_loads_it_onto_its_base(tmp_path):
    transformer("llama").save_pretrained(tmp_path / "base")

    def base():
        return hf.AutoModelForCausalLM.from_pretrained(tmp_path / "base")

    module = peft.get_peft_model(base(), peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)).eval()
    module.save_pretrained(tmp_path / "adapter")
    plan, inputs = sw.plan(tmp_path / "adapter", sw.Recipe(0.5)), inputs_for("llama")
    peft.set_peft_model_state_dict(module, plan.to_model().state_dict())
    loaded = loaded_by_its_card(plan.save(tmp_path / "out"), base())
    torch.testing.assert_close(loaded(**inputs).logits, module(**inputs).logits)
