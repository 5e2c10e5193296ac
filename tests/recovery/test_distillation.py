"""Distillation, judged by the dense model's outputs on inputs that it never saw."""

import copy
import itertools
import random
from dataclasses import replace

import pytest
import torch
from torch import nn

import sparsewidgets as sw
from sparsewidgets import progress
from sparsewidgets.plans.candidate import Candidate
from sparsewidgets.plans.plan import candidate_of
from sparsewidgets.plans.workspace import Workspace
from sparsewidgets.recovery.distillation import cost, losses, passes, run, student, teacher
from sparsewidgets.recovery.imitation import Output
from sparsewidgets.running.batches import tensors_in
from sparsewidgets.targets.table import TARGETS
from sparsewidgets.tasks import augmenting
from sparsewidgets.tasks.supply import Supply
from sparsewidgets.tasks.task import Task
from sparsewidgets.training.experiment import Experiment
from sparsewidgets.training.methods import Setup
from sparsewidgets.training.run import TrainingRun
from tests.recovery.test_repair import error
from tests.tasks import test_kinds, tiny

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MASKED, NARROWED = sw.Recipe(0.6, distill=40), sw.Recipe(0.5, pattern="width", score="obs", distill=40)
DATA, UNSEEN = torch.randn(2, 512, 8, generator=torch.Generator().manual_seed(1))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Dropout(), nn.Linear(16, 8))

    def forward(self, inputs):
        return inputs + self.inner(inputs)


def network():
    torch.manual_seed(0)
    return nn.Sequential(Residual(), Residual(), Residual(), nn.Linear(8, 4)).eval()


def same(first, second):
    return all(map(torch.equal, first.parameters(), second.parameters()))


@pytest.mark.parametrize(
    "recipe", [MASKED, replace(MASKED, repair=True), NARROWED, sw.Recipe(0.3, pattern="depth", distill=40)], ids=repr
)
def test_it_comes_closer_to_the_dense_model_by_every_route(recipe, tmp_path):
    dense, state = network(), torch.get_rng_state()
    plan = sw.plan(dense, recipe, data=DATA)
    assert plan.distillation is None
    before, after = plan.with_recipe(replace(recipe, distill=0), None).to_module(), plan.to_module()
    assert torch.equal(state, torch.get_rng_state())
    assert same(dense, network())
    assert error(after, dense, UNSEEN) < 0.97 * error(before, dense, UNSEEN)
    assert all(torch.equal(a == 0, b == 0) for a, b in zip(before.parameters(), after.parameters(), strict=True))
    folder = plan.save(tmp_path / "out", compact=True)
    assert sw.Recipe.load(folder) == recipe
    assert "distilled for 40 steps" in (folder / "README.md").read_text()
    for module in (sw.load(folder).load_into(network()), plan.apply(network()), plan.apply(dense)):
        assert error(module, after, UNSEEN) < 1e-5


def test_the_seed_decides_the_result():
    first, again, other = (sw.plan(network(), replace(MASKED, seed=seed), data=DATA).to_module() for seed in (0, 0, 1))
    assert same(first, again)
    assert not same(first, other)


@pytest.mark.parametrize("ending", ["cancel", "interrupt", "time"])
def test_a_run_that_ends_early_is_the_model_of_the_recipe_that_it_gives(ending, monkeypatch):
    plan, updates = sw.plan(network(), sw.Recipe(0.6), data=DATA), []
    monkeypatch.setattr(run, "clock", lambda: len(updates))

    def listen(label, done):
        if len(updates) > 21 and ending != "time":
            raise progress.Cancelled if ending == "cancel" else KeyboardInterrupt

    with progress.listening(listen):
        done = candidate_of(plan).distilled(seconds=21.5 if ending == "time" else 500, watch=updates.append)
    recipe = done.cut.recipe
    assert (recipe.distill, done.distiller.result.was_stopped) == (
        16 if ending == "interrupt" else 21,
        ending != "time",
    )
    assert [each.step for each in updates if each.divergence is not None][:3] == [0, 8, 16]
    assert plan.with_recipe(recipe, None).distillation is done.distiller.result
    assert same(done.model().to_module(), sw.plan(network(), recipe, data=DATA).to_module())


def test_a_cancelled_recipe_does_not_pass_for_a_whole_run():
    plan, calls = sw.plan(network(), MASKED, data=DATA), itertools.count(1)

    def listen(label, done):
        if label == "Distilling" and next(calls) == 10:
            raise progress.Cancelled

    with progress.listening(listen), pytest.raises(progress.Cancelled):
        plan.to_module()
    assert plan.distillation is None
    assert plan.with_recipe(replace(MASKED, distill=10), None).distillation.steps == 10
    plan.to_module()
    assert plan.distillation.steps == 40


def test_a_run_that_only_harms_leaves_the_repaired_weights(monkeypatch):
    monkeypatch.setattr(student, "_RATE", 1e4)
    repaired = sw.plan(network(), sw.Recipe(0.6, repair=True), data=DATA)
    plan = repaired.distill(steps=16)
    assert plan.distillation.after == plan.distillation.before
    assert "gained nothing" in repr(plan.distillation)
    assert same(plan.to_module(), repaired.to_module())


def test_half_precision_and_ties_stay():
    dense = network()
    dense[1].inner[0].weight = dense[0].inner[0].weight
    plan = sw.plan(dense.bfloat16(), MASKED, data=DATA.bfloat16())
    module = plan.to_module()
    assert plan.distillation.after < plan.distillation.before
    assert module[1].inner[0].weight is module[0].inner[0].weight
    assert all(each.dtype == torch.bfloat16 for each in module.parameters())
    assert all(torch.equal(module.get_parameter(name) != 0, plan.mask(name)) for name in plan.masked_layers)


def test_rounding_comes_after_one_training_and_keeps_the_masks():
    plan = sw.plan(network(), replace(MASKED, repair=True), data=DATA)
    floats, rounded = plan.to_module(), plan.with_recipe(replace(plan.recipe, precision="int8"), None)
    assert rounded.distillation is plan.distillation
    module = rounded.to_module()
    assert 0 < error(module, floats, UNSEEN) < 0.02
    assert not any(module.get_parameter(name)[~plan.mask(name)].any() for name in plan.masked_layers)


@pytest.mark.parametrize("kind", ["causal", "masked", "seq2seq", "classifier", "encoder", "vision", *test_kinds.HEADS])
def test_every_kind_of_task_gains_without_labels(kind, tmp_path):
    test_kinds.saved(kind, tmp_path) if kind in test_kinds.HEADS else tiny.saved(kind, tmp_path)
    inputs = tiny.sentences(200, lengths=(6, 7))
    if kind in ("reranker", "answerer"):
        inputs = list(zip(tiny.sentences(200, 1, (4, 4)), inputs, strict=True))
    if kind == "vision":
        inputs = list(torch.rand(100, 3, 8, 8))
    examples = sw.Examples(inputs, limit=16, processor=(lambda each: each) if kind == "vision" else None)
    found = sw.plan(tmp_path, sw.Recipe(0.5), data=examples).distill(steps=12).distillation
    assert found.after < found.before
    assert found.examples > 16


def test_it_reads_past_the_limit_and_never_what_is_held_out(tmp_path):
    module, tokenizer = tiny.make("classifier")
    texts = tiny.sentences(600, lengths=(6, 8))
    model = sw.load(module)
    task = Task(sw.Examples(texts, test=texts[::10], limit=8, processor=tokenizer)).for_model(model)
    supply = Supply(task, model, 0)
    assert supply.has(100)

    def rows(batches):
        return [tuple(row) for batch in batches for row in batch[0]["input_ids"].tolist()]

    trained, aside = rows(each for at in range(supply.given) for each in supply[at]), rows(supply.aside)
    assert sorted(trained + aside + rows(task.examples.held_out)) == sorted(map(tuple, tokenizer(texts).input_ids))
    assert not set(aside) & set(rows(task.data))


def test_a_file_that_has_changed_is_not_read_again(tmp_path):
    tiny.saved("classifier", tmp_path)
    (file := tmp_path / "texts.txt").write_text("\n".join(texts := tiny.sentences(200)))
    plan = sw.plan(tmp_path, sw.Recipe(0.5), data=sw.Examples(file, limit=32))
    file.write_text("\n".join(texts[::-1]))
    with pytest.warns(UserWarning, match="have changed"):
        assert plan.distill(steps=8).distillation.examples < 32


def test_a_text_generator_goes_on_from_the_examples_once_they_are_used_up():
    module, tokenizer = tiny.make("causal")
    model = sw.load(module)
    task = Task(sw.Examples(tiny.sentences(20, lengths=(16, 16)), length=16, processor=tokenizer)).for_model(model)
    supply = Supply(task, model, 0)
    assert supply.has(len(supply))
    given, written = (next(tensors_in(supply[at])).tolist() for at in (0, supply.given))
    assert not any(row in given for row in written)
    assert all(any(row[:4] == own[at : at + 4] for own in given for at in range(13)) for row in written)


def test_other_texts_are_spliced_from_the_examples_once_those_are_used_up():
    module, tokenizer = tiny.make("classifier")
    pairs = list(zip(tiny.sentences(30, 1, (5, 5)), tiny.sentences(30, 2, (9, 9)), strict=True))
    model = sw.load(module)
    supply = Supply(Task(sw.Examples(pairs, processor=tokenizer)).for_model(model), model, 0)
    assert supply.has(len(supply))
    given, made = (next(tensors_in(supply[at])) for at in (0, supply.given))
    special = torch.tensor(tokenizer.all_special_ids)
    assert torch.isin(given, special).any()
    assert torch.equal(made * torch.isin(made, special), given * torch.isin(given, special))
    assert torch.isin(made, given).all()
    assert 0.1 < (made == given)[~torch.isin(given, special)].float().mean() < 0.7


@pytest.mark.parametrize("prunes_head", [False, True])
def test_a_head_that_is_whole_stays_as_it_is(prunes_head):
    recipe = replace(MASKED, include="role:output") if prunes_head else replace(MASKED, exclude="3.weight")
    before, after = (sw.plan(network(), each, data=DATA).to_module() for each in (replace(recipe, distill=0), recipe))
    assert not same(before[2], after[2])
    assert same(before[3], after[3]) != prunes_head


def test_feature_maps_keep_their_length():
    wanted, noise = torch.randn(2, 4, 8, 5, 5)
    lesson, found = losses.Lesson([], {"maps": wanted}), (wanted + noise) / 2**0.5
    errors = [lesson.state_errors(losses.Pass([], {"maps": scale * found}))["maps"] for scale in (0.5, 0.85, 1.4)]
    assert errors[1] == min(errors)
    assert lesson.state_errors(losses.Pass([], {"maps": wanted}))["maps"] == 0


def test_the_dense_model_sees_each_batch_once(monkeypatch):
    made, make = [], teacher.Lesson.of
    monkeypatch.setattr(teacher.Lesson, "of", lambda found: made.append(1) or make(found))
    plan = sw.plan(network(), MASKED, data=[(each,) for each in DATA.chunk(16)])
    plan.to_module(), plan.at(0.7).to_module()
    assert len(made) == 16


def test_the_top_scores_of_a_vocabulary_stand_for_all():
    dense = 6 * torch.randn(5, 1000)
    found = dense + torch.randn_like(dense)
    exact = nn.functional.kl_div(found.log_softmax(1), dense.softmax(1), reduction="none").sum(1)
    goal = losses.Goal.of(Output(dense, "tokens"))
    assert goal.values.shape == (5, 128)
    assert torch.allclose(goal.divergence(Output(found, "tokens")), exact, atol=1e-3)


def test_pictures_are_new_at_each_step_and_smaller_for_a_cnn():
    torch.manual_seed(0)
    dense = nn.Sequential(nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4))
    seen, pictures = [], torch.rand(16, 3, 176, 176)
    dense.register_forward_pre_hook(lambda module, given: seen.append((given[0].shape[2], float(given[0].sum()))))
    sw.plan(dense, sw.Recipe(0.5), data=pictures).distill(steps=20)
    assert len({total for side, total in seen if side == 160}) >= 20
    made = augmenting.augmented({"pixel_values": pictures}, pictures, 1, random.Random(0))["pixel_values"]
    assert made.shape == pictures.shape
    assert 0 <= made.min() < made.max() <= 1


def test_a_cpu_with_bf16_trains_in_mixed_precision_and_gains_as_much(monkeypatch):
    def outputs(plan):
        return plan.to_module()(UNSEEN).detach()

    plain, dense = outputs(sw.plan(network(), MASKED, data=DATA)), network()(UNSEEN).detach()
    monkeypatch.setattr(passes, "_LEAST_MIXED_ON_CPU", 0)
    monkeypatch.setattr(passes.devices, "cpu_has_bf16", lambda: True)
    mixed = outputs(sw.plan(network(), MASKED, data=DATA))
    assert (mixed.dtype, torch.equal(mixed, plain)) == (torch.float32, False)
    assert float((mixed - dense).norm()) == pytest.approx(float((plain - dense).norm()), rel=0.1)


def test_it_says_its_cost_and_refuses_what_it_cannot_do(monkeypatch):
    plan = sw.plan(network(), sw.Recipe(0.6), data=DATA)
    found = plan.distillation_cost()
    assert found.bytes > 8 * 4 * sw.load(network()).total_parameters
    refused = {
        "Distillation runs the model": lambda: sw.plan(network(), MASKED),
        "only one": sw.plan(network(), MASKED, data=DATA[:1]).to_module,
        "Nothing is pruned": plan.at(0).distill,
        "does not distill": lambda: sw.Pruner(own := network(), MASKED, torch.optim.SGD(own.parameters())),
        "distill must be a whole number": lambda: sw.Recipe(distill=-1),
        "NaN or infinite before": sw.plan(network(), MASKED, data=DATA * torch.inf).to_module,
    }
    for words, call in refused.items():
        with pytest.raises(sw.Error, match=words):
            call()
    monkeypatch.setattr(cost, "weight_bytes", lambda *models: 2**60)
    with pytest.raises(sw.Error, match="GB more memory"):
        plan.distill()
    assert sw.Recipe(distill=True).distill == 1000


def test_a_run_of_the_lab_comes_back_as_a_result(tmp_path):
    dense, data = nn.Sequential(nn.BatchNorm1d(8), network()).eval(), [(DATA, DATA[:, :4])]
    training = TrainingRun(Experiment(dense, Task(data)), Setup("one-shot", sw.Recipe(0.5), 10, 0.01), "mine")
    for _ in range(5):
        training.advance()
    trained, module = training.trained(), training.module()
    training.advance()
    workspace = Workspace.of(dense, Task(UNSEEN))
    candidate = Candidate.of_trained(workspace, trained, TARGETS["compact"])
    result = candidate.result()
    assert result.label.startswith("trained 5 steps (mine)")
    assert [each.trained for each in workspace.results.all()] == [trained]
    assert result.metric < 1
    candidate.export(tmp_path / "out", overwrite=False, shard_bytes=1e9)
    assert error(sw.load(tmp_path / "out").load_into(copy.deepcopy(dense)), module, UNSEEN) == 0
    assert "trained for 5 steps" in (tmp_path / "out/README.md").read_text()
    assert candidate.cut.sparsity == pytest.approx(0.5)
