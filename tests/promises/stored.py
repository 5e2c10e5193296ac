"""Small files of every format that users store, and the models and loops that they come from.

To pin a release, run this file with that release installed: python stored.py files/COMMIT
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import torch
import transformers
from torch import nn
from torch.nn.utils import prune

import sparsewidgets as sw

RECIPE = sw.Recipe(
    0.6,
    allocation="global",
    pins={"*[3q]*.weight": 0.25},
    schedule=sw.Schedule("cubic", 0, 8, initial=0.1, every=2),
    seed=3,
)
OVERFLOWS = [False, True, False, False, False, True, True, False, False, False, False, True]
SAVED_AT, STEPS = 5, 10
TOKENS = torch.arange(12).view(2, 6)


def tied():
    """Its head shares the embedding's weights."""
    module = nn.Sequential(nn.Embedding(12, 8), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.Linear(8, 12))
    module[4].weight = module[0].weight
    return module


def untied():
    """A language model whose vocabulary head has weights of its own."""
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, tie_word_embeddings=False, **sizes))


def deep():
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, initializer_range=0.3, **sizes))


MODELS = {"tied": tied, "untied": untied}
# Exports of `deep` whose shapes or number formats are not the dense model's.
SMALLER = {
    "width": sw.Recipe(0.5, score="obs", pattern="width", repair=True),
    "unequal-width": sw.Recipe(0.5, pattern="width", pins={"*.0.mlp.*": 0.25}),
    "depth": sw.Recipe(0.34, pattern="depth"),
    "int4": sw.Recipe(0.25, precision="int4"),
    "compact-int8": sw.Recipe(0.5, precision="int8"),
}


def logits(module):
    output = module(TOKENS)
    return getattr(output, "logits", output)


def loss_of(module):
    return nn.functional.cross_entropy(logits(module).flatten(0, 1).float(), TOKENS.roll(-1).flatten())


def pruning(module):
    optimizer = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    return optimizer, sw.Pruner(module, RECIPE, optimizer)


def prune_for(steps, module, optimizer, pruner):
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(module).backward()
        optimizer.step()
        pruner.step()


def mixing():
    """One bfloat16 parameter, so that the state holds a float32 copy."""
    weight = nn.Parameter(torch.linspace(-1, 1, 8, dtype=torch.bfloat16))
    optimizer = torch.optim.SGD([weight], 2**-12)
    return weight, sw.MixedPrecision(optimizer, sw.LossScaler(init_scale=8, growth_interval=3))


def mix_for(overflows, weight, mixed):
    for overflow in overflows:
        mixed.backward(weight.float().sum() * (torch.inf if overflow else 1))
        mixed.step()


def write_model(make, folder):
    torch.manual_seed(0)
    module = make().eval()
    plan = sw.plan(module, RECIPE)
    plan.save(folder / "export")
    plan.save(folder / "compact", compact=True)
    RECIPE.save(folder / "recipe.json")
    answers = {"dense": {name: value.clone() for name, value in module.state_dict().items()}}
    answers["masks"] = {name: plan.mask(name) for name in plan.layers.index}
    answers["logits"] = logits(plan.apply(module)).detach()

    module.load_state_dict(answers["dense"])
    optimizer, pruner = pruning(module)
    prune_for(SAVED_AT, module, optimizer, pruner)
    states = {"module": module.state_dict(), "optimizer": optimizer.state_dict(), "pruner": pruner.state_dict()}
    torch.save(states, folder / "training.pt")
    prune_for(STEPS - SAVED_AT, module, optimizer, pruner)
    answers |= {"trained": module.state_dict(), "history": pruner.history.to_dict("list")}
    torch.save(answers, folder / "answers.pt")


def write_smaller(folder):
    torch.manual_seed(0)
    module, data, answers = deep().eval(), {"input_ids": torch.randint(12, (32, 16))}, {}
    for name, recipe in SMALLER.items():
        plan = sw.plan(module, recipe, data=data)
        plan.save(folder / name, compact=name.startswith("compact"))
        masks = {} if plan.groups else {layer: plan.mask(layer) for layer in plan.layers.index}
        answers[name] = {"logits": logits(plan.to_module()).detach(), "masks": masks, "kept": plan.parameters_kept}
    torch.save(answers | {"dense": module.state_dict(), "data": data}, folder / "answers.pt")


def write_precision(folder):
    states, scales = {}, {}
    for rules in ("torch", "deepspeed", "megatron", "fairseq"):
        scaler = sw.LossScaler(rules, init_scale=1024, growth_interval=3)
        for overflow in OVERFLOWS[:SAVED_AT]:
            scaler.update(overflow)
        states[rules] = scaler.state_dict()
        scales[rules] = [(scaler.update(overflow), scaler.scale) for overflow in OVERFLOWS[SAVED_AT:]]
    (folder / "scalers.json").write_text(json.dumps({"states": states, "scales": scales}) + "\n", "utf-8")

    weight, mixed = mixing()
    mix_for(OVERFLOWS[:SAVED_AT], weight, mixed)
    saved = {"weight": weight.detach().clone(), "mixed": mixed.state_dict()}
    mix_for(OVERFLOWS[SAVED_AT:], weight, mixed)
    answers = {"master": mixed.master(weight).detach(), "scales": mixed.history["scale"].tolist()}
    torch.save(saved | answers, folder / "mixed.pt")


def write_pickles(folder):
    """People put such values in their checkpoints, and a pickle names the module of each class."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    attention = nn.MultiheadAttention(4, 2)
    pruner = sw.Pruner(module, sw.Recipe(0.5), torch.optim.SGD(module.parameters(), 0.1))
    values = {
        "recipe": RECIPE,
        "rewire": sw.Rewire("random", every=7),
        "scaler": sw.LossScaler(init_scale=32),
        "masks": pruner.masks,
        "statistics": pruner.statistics,
        "attached": sw.masks_from_zeros(attention).attach(attention),
        "histogram": sw.histogram(torch.arange(5.0), bins=2),
        "activation": sw.activations(module, torch.ones(1, 4))["1"],
        "cast": sw.cast(torch.tensor([1e9, 1.0])),
        "verdict": sw.diagnose(sw.simulate("nan")),
    }
    torch.save(values, folder / "values.pt")


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2))


def write_objects(folder):
    """The other public values that can be pickled. A plan cannot, and so neither can what holds one."""
    torch.manual_seed(0)
    module, inputs, labels = mlp(), torch.randn(40, 4), torch.arange(40) % 2
    examples = sw.Examples(list(inputs), labels=labels, processor=torch.clone)
    reparametrised = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))
    prune.l1_unstructured(reparametrised[0], "weight", 0.5)
    nn.utils.parametrizations.weight_norm(reparametrised[1])
    nn.utils.parametrizations.spectral_norm(reparametrised[2]).eval()
    weight, mixed = mixing()
    mix_for(OVERFLOWS[:SAVED_AT], weight, mixed)
    values = {
        "measurement": sw.plan(module, sw.Recipe(0.5), data=examples).measure(),
        "examples": sw.Examples(["good", "bad"], labels=[1, 0], length=8, kind="classifier"),
        "summary": sw.summary(module, data=inputs),
        "weights": sw.weights(module),
        "model": sw.load(module),
        "state dict": sw.load(reparametrised.state_dict()),
        "origin": replace(sw.load(folder / "tied/export").origin, folder=Path("export")),
        "narrowed": sw.plan(module, sw.Recipe(0.5, pattern="width"), data=inputs).to_module(),
        "mixed": (weight, mixed),
        "scaler statistics": mixed.statistics,
        "overflow": sw.Overflow(3, "fc", "forward", 8.0),
        "scenarios": [sw.Scenario([2, 3], steps=6), sw.Scenario([torch.ones(2), torch.full((2,), 1e9)])],
        "errors": [sw.Error("One."), sw.ScaleCollapse("Two."), sw.BoundNotMet("Three.")],
    }
    answers = {
        "dense": module.state_dict(),
        "measurement": repr(values["measurement"]),
        "state dict": {name: layer.read() for name, layer in values["state dict"].layers.items()},
        "narrowed": values["narrowed"](torch.ones(4)).detach(),
        "scaler statistics": repr(mixed.statistics),
        "scenarios": [sw.simulate(each)["scale"].tolist() for each in values["scenarios"]],
    }
    torch.save(values | {"answers": answers}, folder / "objects.pt")


if __name__ == "__main__":
    release = Path(sys.argv[1])
    for model_name, make_model in MODELS.items():
        write_model(make_model, release / model_name)
    write_smaller(release / "smaller")
    write_precision(release)
    write_pickles(release)
    write_objects(release)
