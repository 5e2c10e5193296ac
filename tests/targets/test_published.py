"""An export gets published, so it holds nothing private, and no claim about another model."""

import json
from pathlib import Path

import peft
import pytest
import torch
import transformers as hf
from huggingface_hub import ModelCard
from safetensors.torch import load_file

import sparsewidgets as sw
from tests.targets.cards import loaded_by_its_card
from tests.tasks import tiny

RECIPE, TOKENS = sw.Recipe(0.5), torch.arange(5, 11)[None]
OURS = {"README.md", "masks.sparsewidgets", "recipe.json"}
PRIVATE = [
    *("wandb_config.json", "vocab_patients.csv", "tokenizer_training_corpus.txt", "eval_results.json", "train.py"),
    *("README_internal.md", "LICENSE_KEYS.csv", "secret_tokens.json", "1_Pooling/notes.txt", "language_model/mail.txt"),
]
DENSE_CARD = """---
license: apache-2.0
pipeline_tag: text-classification
datasets: [sst2]
model-index:
- name: net
  results:
  - task: {type: text-classification}
    dataset: {name: glue, type: glue}
    metrics: [{type: accuracy, value: 0.9105, verified: true}]
---
It reaches an accuracy of 91.3.
"""


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def published(hub):
    """A folder, which is on the Hub as lab/net too."""

    def write(files):
        tiny.saved("classifier", "dense")
        for name, text in files.items():
            Path("dense", name).parent.mkdir(exist_ok=True)
            Path("dense", name).write_text(text, "utf-8")
        hub.files["main"] = files_in(Path("dense"))

    return write


@pytest.mark.parametrize("source", ["dense", "lab/net"])
def test_only_what_a_loader_reads_comes_along(published, source):
    wanted = {"LICENSE.txt": "MIT", "modules.json": '[{"path": "1_Pooling"}]', "1_Pooling/config.json": "{}"}
    published(dict.fromkeys(PRIVATE, "private") | wanted)
    found = files_in(sw.plan(source, RECIPE).save("out"))
    assert found.keys() == files_in(Path("dense")).keys() - set(PRIVATE) | OURS


def test_custom_code_comes_with_what_it_imports_and_no_other_script(published):
    tokenizer = {"auto_map": {"AutoTokenizer": ["words.Words", None]}}
    code = 'from .helpers import split\nVOCAB_FILES_NAMES = {"vocab_file": "own.tiktoken"}\n'
    needed = {"words.py": code, "helpers.py": "from . import base", "base.py": "#", "own.tiktoken": "a 1"}
    published(needed | {"tokenizer_config.json": json.dumps(tokenizer), "train.py": "KEY = 1"})
    found = files_in(sw.plan("dense", RECIPE).save("out"))
    assert found.keys() == files_in(Path("dense")).keys() - {"train.py"} | OURS


@pytest.mark.filterwarnings("ignore:.*peft_config")
@pytest.mark.parametrize("kind", ["folder", "live", "peft"])
def test_no_path_of_this_machine_is_in_an_export(tmp_path, kind):
    tiny.saved("causal", source := tmp_path / "patients")
    for name, key in {"config.json": "_name_or_path", "tokenizer_config.json": "special_tokens_map_file"}.items():
        (source / name).write_text(json.dumps(json.loads((source / name).read_text()) | {key: f"{source}/old"}))
    model = source if kind == "folder" else hf.AutoModelForCausalLM.from_pretrained(source)
    if kind == "peft":
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    plan = sw.plan(model, RECIPE)
    folder = plan.save(tmp_path / "out")
    assert [name for name, content in files_in(folder).items() if str(tmp_path).encode() in content] == []
    torch.testing.assert_close(loaded_by_its_card(folder)(TOKENS).logits, plan.to_module()(TOKENS).logits)


@pytest.mark.parametrize("source", ["lab/net", "dense"])
def test_the_readme_is_this_models_card_with_the_sources_licence(published, source):
    published({"README.md": DENSE_CARD})
    plan = sw.plan(source, sw.Recipe(0.5, precision="bf16"), data=tiny.sentences(100))
    plan.write("out")
    card = ModelCard.load("out/README.md")
    origin = {"base_model": "lab/net", "base_model_relation": "quantized"} if source == "lab/net" else {}
    inherited = {"license": "apache-2.0", "pipeline_tag": "text-classification"}
    assert card.data.to_dict() == inherited | origin | {"tags": ["sparsewidgets"]}
    assert repr(plan.measure()) in card.text
    assert not any(claim in str(card) for claim in ("0.9105", "91.3", "verified"))
    again = ModelCard.load(sw.plan("out", sw.Recipe(0)).save("again") / "README.md")
    assert (again.data.license, again.data.base_model) == ("apache-2.0", origin.get("base_model"))
    assert "Agreement" not in again.text


@pytest.mark.parametrize("card", ["---\nlicense: [\n---\n", "no metadata", "---\n- a list\n---\n"])
def test_a_sources_damaged_card_stops_nothing(published, card):
    published({"README.md": card})
    assert ModelCard.load(sw.plan("dense", RECIPE).save("out") / "README.md").data.license is None


def test_a_card_is_replaced_only_while_nobody_has_written_in_it(published):
    published({"README.md": DENSE_CARD})
    plan, readme = sw.plan("dense", RECIPE), Path("out/README.md")
    plan.save("out")
    readme.write_text(DENSE_CARD, "utf-8")  # as an earlier release left it
    for sparsity in (0.25, 0.75):
        assert plan.at(sparsity).write("out", overwrite=True) == []
        assert f"sparsity={sparsity}" in readme.read_text("utf-8")
    readme.write_text(edited := readme.read_text("utf-8").replace("compressed", "made small by me"), "utf-8")
    for folder, text in {"out": edited, "dense": DENSE_CARD}.items():
        [sentence] = plan.write(folder, overwrite=True)
        assert "this model's card is MODEL_CARD.md" in sentence
        assert Path(folder, "README.md").read_text("utf-8") == text
        assert "sparsity=0.5" in Path(folder, "MODEL_CARD.md").read_text("utf-8")


@pytest.mark.parametrize("shard_bytes", [10**9, 3000])
def test_a_loader_that_reads_every_safetensors_file_gets_only_weights(tmp_path, shard_bytes):
    module, _ = tiny.saved("causal", tmp_path / "dense")
    plan = sw.plan(tmp_path / "dense", RECIPE)
    files = plan.save(tmp_path / "out", shard_bytes=shard_bytes).rglob("*.safetensors")
    tensors = [each for file in files for each in load_file(file).items()]
    assert sorted(key for key, _ in tensors) == sorted(module.state_dict())
    torch.testing.assert_close(dict(tensors), dict(plan.to_module().state_dict()))


def test_masks_that_keep_everything_take_no_room(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.Linear(256, 8))
    folder = sw.plan(module, sw.Recipe(0, pins={"1.weight": 0.5})).save(tmp_path)
    assert sum(file.stat().st_size for file in folder.glob("masks.*")) < 1000
    assert {name: int(mask.sum()) for name, mask in sw.load_masks(folder).items()} == {
        "0.weight": 256 * 256,
        "1.weight": 256 * 4,
    }
