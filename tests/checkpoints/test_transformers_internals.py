"""Only one module may use the private names of transformers, so that a new release is checked in one place."""

import ast
from pathlib import Path

import pytest
import transformers
from torch import nn

import sparsewidgets as sw

PACKAGE = Path(sw.__file__).parent


@pytest.fixture(scope="module")
def private_names():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=4, **sizes))
    owners = module, module.config, module.generation_config, transformers.AutoModel, transformers.Trainer
    names = {name for owner in (*owners, transformers.PreTrainedTokenizerBase) for name in dir(owner)}
    private = {name for name in names - set(dir(nn.Module())) if name.startswith("_") and not name.endswith("__")}
    set_on_loading = {"_commit_hash", "_is_hf_initialized"}
    return private - {"_name_or_path"} | set_on_loading  # the first is also a key in config.json


def private_uses(file, private_names):
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        match node:
            case ast.ImportFrom(module=name, level=0) | ast.alias(name=name) if name.startswith("transformers."):
                yield name
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)) if name in private_names:
                yield name


def test_one_module_uses_the_private_names_of_transformers(private_names):
    files = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
    found = {name: set(private_uses(file, private_names)) for name, file in files.items()}
    allowed = found.pop("checkpoints/transformers_adapter/internals.py")
    assert {"transformers.core_model_loading", "_keys_to_ignore_on_save", "_commit_hash"} <= allowed
    assert {file: names for file, names in found.items() if names} == {}
