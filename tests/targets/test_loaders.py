"""Exports through the loaders that people use, in an empty Hub cache."""

import json
import shutil
import warnings
from pathlib import Path
from unittest.mock import Mock

import peft
import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image
from safetensors.torch import load_file, save

import sparsewidgets as sw

pytestmark = pytest.mark.filterwarnings("error:The (export|Hub|vocabulary)", "error:.* still holds")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "film", "bad"]
TEXT, TOKENS = "a good film", torch.tensor([[2, 5, 6, 7, 3]])
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
RECIPE = sw.Recipe(0.5)
OTHER_WEIGHTS = dict.fromkeys(["pytorch_model.bin", "tf_model.h5", "rust_model.ot", "onnx/model.onnx"], b"dense")
POOLING = {
    "modules.json": json.dumps([{"path": path} for path in ("", "1_Pooling", "2_Dense", "3_Normalize")]).encode(),
    "sentence_bert_config.json": b'{"max_seq_length": 8}',
    "1_Pooling/config.json": b'{"pooling_mode_cls_token": true}',
    "2_Dense/config.json": b'{"in_features": 16}',
    "2_Dense/model.safetensors": save({"linear.weight": torch.eye(16)}),
}


def tokenizer():
    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})


def classifier():
    config = transformers.BertConfig(vocab_size=len(WORDS), initializer_range=0.5, **SIZES)
    return transformers.BertForSequenceClassification(config), tokenizer()


def language_model():
    config = transformers.LlamaConfig(vocab_size=len(WORDS), initializer_range=0.5, tie_word_embeddings=True, **SIZES)
    words = tokenizer()
    words.model_input_names = words.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"]
    return transformers.LlamaForCausalLM(config), words


def vision_model():
    config = transformers.ViTConfig(image_size=8, patch_size=4, initializer_range=0.5, **SIZES)
    return transformers.ViTForImageClassification(config), transformers.ViTImageProcessor(size=8, image_mean=[0.1] * 3)


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def saved(make, folder="dense", **options):
    module, processor = make()
    module.save_pretrained(folder, **options)
    processor.save_pretrained(folder)
    return Path(folder)


@pytest.fixture(autouse=True)
def publish(hub):
    def run(make, others=OTHER_WEIGHTS):
        hub.files["main"] = files_in(saved(make)) | others
        return "lab/net"

    return run


def cut_off(hub):
    """From here on a loader has only the export."""
    hub.refusals["net"] = 401, "RepoNotFound"
    shutil.rmtree(constants.HF_HUB_CACHE, ignore_errors=True)


@pytest.mark.parametrize("source", ["hub", "live from the hub", "folder", "live from a folder"])
@pytest.mark.parametrize(
    ("task", "make", "example", "options"),
    [
        ("text-classification", classifier, TEXT, {}),
        ("text-generation", language_model, TEXT, {"max_new_tokens": 6, "do_sample": False}),
        ("image-classification", vision_model, Image.linear_gradient("L").convert("RGB"), {}),
    ],
    ids=["classifier", "language model", "vision model"],
)
def test_a_pipeline_gives_the_previewed_answer(hub, publish, source, task, make, example, options):
    name, (module, processor) = publish(make), make()
    origin = name if "hub" in source else "dense"
    plan = sw.plan(type(module).from_pretrained(origin) if "live" in source else origin, RECIPE)
    folder = plan.save("pruned")
    cut_off(hub)
    tool = {"image_processor" if "image" in task else "tokenizer": processor}
    previewed = transformers.pipeline(task, plan.to_module(), **tool)(example, **options)
    assert transformers.pipeline(task, str(folder))(example, **options) == previewed
    assert transformers.pipeline(task, "dense")(example, **options) != previewed
    assert set(files_in(folder)) == {*files_in(Path("dense")), "masks.sparsewidgets", "recipe.json", "README.md"}


def test_a_pipeline_takes_a_pruned_module_with_the_name_of_its_origin(publish):
    module = sw.plan(publish(language_model), RECIPE).to_module()
    generate = transformers.pipeline("text-generation", model=module, tokenizer=module.name_or_path)
    assert generate.tokenizer(TEXT).input_ids == TOKENS[0].tolist()


@pytest.mark.parametrize("source", ["hub", "mirror without listings", "live", "folder"])
def test_pooling_and_other_modules_come_along(hub, publish, source):
    name = publish(classifier, POOLING | {"2_Dense/pytorch_model.bin": b"twice", "README.md": b"card"} | OTHER_WEIGHTS)
    if source == "folder":
        for file, content in (hub.files["main"] | {"secrets.json": b"{}"}).items():
            Path("dense", file).parent.mkdir(exist_ok=True)
            Path("dense", file).write_bytes(content)
    hub.refusals |= {"tree": (404, "")} if "mirror" in source else {}
    model = (
        transformers.AutoModel.from_pretrained(name) if source == "live" else "dense" if source == "folder" else name
    )
    found = files_in(sw.plan(model, RECIPE).save("pruned"))
    assert {name: found[name] for name in POOLING} == POOLING
    usual = {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "README.md"}
    assert found.keys() == {*POOLING, *usual, "masks.sparsewidgets", "recipe.json", "README.md"}


def test_the_files_are_those_of_the_revision_and_the_subfolder(hub, publish):
    publish(vision_model)
    hub.files["v2"] = {f"text/{name}": content for name, content in files_in(saved(classifier, "other")).items()}
    folder = sw.plan(sw.load("lab/net", revision="v2", subfolder="text"), RECIPE).save("pruned")
    assert transformers.AutoTokenizer.from_pretrained(folder)(TEXT).input_ids == TOKENS[0].tolist()
    assert not (folder / "preprocessor_config.json").exists()


def test_without_the_hub_the_export_has_what_was_cached_and_says_so(hub, publish):
    plan = sw.plan(publish(classifier), RECIPE)
    hub.refusals["net"] = 401, "GatedRepo"
    unserved, lacking = plan.write("cold")
    assert "The Hub did not serve the files of 'lab/net'" in unserved
    assert "no tokenizer: none was found in 'lab/net'. Add yours with its save_pretrained('cold')" in lacking
    del hub.refusals["net"]
    assert plan.write("online") == []
    hub.refusals["net"] = 401, "GatedRepo"
    assert plan.write("warm") == [unserved]
    assert files_in(Path("warm")) == files_in(Path("online"))


@pytest.mark.parametrize(("make", "tool"), [(classifier, "tokenizer"), (vision_model, "image processor")])
def test_a_model_without_an_origin_warns_until_the_user_adds_what_it_lacks(make, tool):
    module, processor = make()
    plan = sw.plan(module, RECIPE)
    with pytest.warns(UserWarning, match=f"no {tool}: the model does not say where it came from") as caught:
        plan.save("pruned")
    assert caught[0].filename == __file__
    processor.save_pretrained("pruned")
    assert plan.write("pruned", overwrite=True) == []


def test_a_name_that_now_leads_to_another_model_gives_nothing(publish):
    module = classifier()[0]
    module.config.name_or_path = publish(language_model)
    [sentence] = sw.plan(module, RECIPE).write("pruned")
    assert "no tokenizer" in sentence
    assert not Path("pruned/generation_config.json").exists()


def test_a_live_modules_own_config_wins_and_a_new_vocabulary_is_named():
    module = transformers.AutoModelForSequenceClassification.from_pretrained(saved(classifier))
    module.resize_token_embeddings(12, mean_resizing=False)
    [sentence] = sw.plan(module, RECIPE).write("pruned")
    assert "12 tokens, and had 9" in sentence
    assert transformers.AutoConfig.from_pretrained("pruned").vocab_size == 12


def test_an_export_over_its_own_source_replaces_the_shards_and_keeps_the_rest():
    folder = saved(classifier, max_shard_size=9000)
    kept = {name: content for name, content in files_in(folder).items() if not name.startswith("model")}
    assert len(list(folder.glob("model-*"))) > 1
    plan = sw.plan(folder, RECIPE)
    previewed = plan.to_module()(TOKENS).logits
    plan.save(folder, overwrite=True)
    assert files_in(folder).keys() == {*kept, "model.safetensors", "masks.sparsewidgets", "recipe.json", "README.md"}
    torch.testing.assert_close(
        transformers.pipeline("text-classification", str(folder)).model(TOKENS).logits, previewed
    )
    (folder / "pytorch_model.bin").write_bytes(b"dense")
    [sentence] = sw.plan(torch.nn.Linear(2, 2), RECIPE).write(folder, overwrite=True)
    assert "still holds 'pytorch_model.bin'" in sentence
    assert files_in(folder).items() >= (kept | {"pytorch_model.bin": b"dense"}).items()


def test_nothing_of_an_earlier_export_is_mixed_in_but_a_model_card_stays(publish):
    folder = sw.plan(publish(classifier, POOLING | {"README.md": b"card"}), RECIPE).save("pruned")
    (folder / "README.md").write_text("my own words")
    (saved(vision_model, "other") / "README.md").write_text("another card")
    with pytest.warns(UserWarning, match="this model's card is MODEL_CARD.md"):
        sw.plan("other", RECIPE).save(folder, overwrite=True)
    assert {each.name for each in folder.iterdir()} == {
        *files_in(Path("other")),
        "masks.sparsewidgets",
        "recipe.json",
        "MODEL_CARD.md",
    }
    assert (folder / "README.md").read_text() == "my own words"


def test_without_links_no_loader_takes_a_half_exchanged_folder(monkeypatch):
    folder, rename, whole = saved(classifier), Path.rename, []
    plan = sw.plan(saved(language_model, "other"), RECIPE)

    def watched(file, place):
        rename(file, place)
        whole.append((folder / "model.safetensors").exists())

    monkeypatch.setattr(Path, "symlink_to", Mock(side_effect=OSError))
    monkeypatch.setattr(Path, "rename", watched)
    plan.save(folder, overwrite=True)
    assert whole == [False] * 11 + [True]


def lora(**options):
    return peft.LoraConfig(**{"r": 4, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM"} | options)


def trained(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.3 * parameter.requires_grad)
    return module.eval()


def adapted(config, make=language_model, name="default"):
    base = type(make()[0]).from_pretrained(saved(make))
    return trained(peft.get_peft_model(base, config, adapter_name=name))


def injected():
    base = transformers.AutoModelForCausalLM.from_pretrained(saved(language_model))
    base.add_adapter(lora())
    return trained(base)


ADAPTED = {
    "lora": lambda: adapted(lora()),
    "named dora": lambda: adapted(lora(use_dora=True, task_type=None), name="mine"),
    "pissa": lambda: adapted(lora(init_lora_weights="pissa")),
    "ia3": lambda: adapted(peft.IA3Config(task_type="CAUSAL_LM")),
    "loha": lambda: adapted(peft.LoHaConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM")),
    "lokr": lambda: adapted(peft.LoKrConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM")),
    "classifier": lambda: adapted(lora(target_modules=["query"], task_type="SEQ_CLS", bias="all"), classifier),
    "added by transformers": injected,
}


@pytest.mark.filterwarnings("ignore:.*peft_config")
@pytest.mark.parametrize("case", ADAPTED)
def test_a_peft_model_loads_with_the_previewed_outputs(case):
    module = ADAPTED[case]()
    plan = sw.plan(module, sw.Recipe(0.5, include=["*lora_A*"] if case == "lora" else []))
    previewed = plan.to_module()(TOKENS).logits
    assert not torch.allclose(previewed, module(TOKENS).logits)
    folder = str(plan.save("pruned"))
    shutil.rmtree("dense")
    automatic = peft.AutoPeftModel if "dora" in case else peft.AutoPeftModelForCausalLM
    automatic = peft.AutoPeftModelForSequenceClassification if case == "classifier" else automatic
    torch.testing.assert_close(automatic.from_pretrained(folder).eval()(TOKENS).logits, previewed)
    masks = sw.load_masks(folder)
    assert all(torch.equal(masks[name], plan.mask(name)) for name in plan.masked_layers)
    task = "text-classification" if case == "classifier" else "text-generation"
    moved = transformers.pipeline(task, shutil.move(folder, "moved"))
    torch.testing.assert_close(moved.model(TOKENS).logits, previewed)
    assert moved.tokenizer(TEXT).input_ids == TOKENS[0].tolist()


@pytest.mark.filterwarnings("ignore:.*peft_config")
def test_the_export_of_a_peft_model_can_be_pruned_again():
    first = sw.plan(adapted(lora()), RECIPE).save("first")
    model = sw.load(first)
    assert "without the peft adapter" in model.notes[0]
    again = sw.plan(model, sw.Recipe(0)).save("again")
    expected = transformers.AutoModelForCausalLM.from_pretrained(first)(TOKENS).logits
    shutil.rmtree(first)
    torch.testing.assert_close(peft.AutoPeftModelForCausalLM.from_pretrained(again)(TOKENS).logits, expected)


@pytest.mark.parametrize("source", ["folder", "pickled", "hub", "compact"])
def test_an_adapter_alone_loads_onto_its_base(hub, source):
    module = adapted(lora())
    module.save_pretrained("adapter", safe_serialization=source != "pickled")
    hub.files["main"] = files_in(Path("adapter"))
    plan = sw.plan("lab/net" if source == "hub" else "adapter", RECIPE)
    pruned = plan.to_model().state_dict()
    if source == "compact":
        plan = sw.plan(plan.save("compact", compact=True), sw.Recipe(0))
    folder = plan.save("pruned")
    cut_off(hub)
    assert sum(int((value == 0).sum()) for value in load_file(folder / "adapter_model.safetensors").values()) == 128
    peft.set_peft_model_state_dict(module, pruned)
    reloaded = peft.AutoPeftModelForCausalLM.from_pretrained(folder)
    torch.testing.assert_close(reloaded(TOKENS).logits, module(TOKENS).logits)


@pytest.mark.parametrize(
    ("config", "change", "message"),
    [
        (lora(), lambda module: module.merge_adapter(), "merged or disabled.*merge_and_unload"),
        (lora(), lambda module: module.add_adapter("other", lora()), "'default', 'other'.*delete_adapter"),
        (lora(layer_replication=[(0, 1), (0, 1)]), lambda module: None, "layer_replication.*merge_and_unload"),
        (peft.PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM"), lambda module: None, "get_base_model"),
    ],
)
def test_what_peft_would_not_load_is_refused_with_the_way_out(config, change, message):
    module = adapted(config)
    change(module)
    plan = sw.plan(module, RECIPE)
    with pytest.raises(sw.Error, match=message):
        plan.save("pruned")
    assert not Path("pruned").exists()
    with warnings.catch_warnings(action="error"):
        compact = sw.load(plan.save("compact", compact=True))
    previewed = plan.to_module()(TOKENS).logits
    torch.testing.assert_close(compact.load_into(module)(TOKENS).logits, previewed)


def test_a_wrapper_that_from_pretrained_cannot_read_says_so():
    module = peft.get_peft_model(torch.nn.Sequential(torch.nn.Linear(4, 4)), peft.LoraConfig(target_modules=["0"]))
    [sentence] = sw.plan(module, RECIPE).write("pruned")
    assert "for its load_state_dict" in sentence
    module.load_state_dict(load_file("pruned/model.safetensors"))
