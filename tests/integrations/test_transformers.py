import shutil
import warnings

import pytest
import torch
from accelerate.state import AcceleratorState
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import sparsewidgets as sw
from sparsewidgets.integrations.transformers import PruningCallback

TOKENS = torch.randint(32, (24, 8), generator=torch.Generator().manual_seed(0))
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]
RECIPE = sw.Recipe(0.8, allocation="global")


@pytest.fixture(autouse=True)
def fresh_accelerate():
    """accelerate keeps the first run's precision for the whole process."""
    yield
    AcceleratorState._reset_state(True)


def tiny(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))


def trainer_of(folder, *callbacks, model=None, scale=None, **options):
    usual = {"max_steps": 12, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 3, "learning_rate": 1e-2}
    quiet = {"save_strategy": "no", "logging_steps": 1, "disable_tqdm": True, "report_to": [], "use_cpu": True}
    args = TrainingArguments(str(folder), **usual | quiet | options)
    trainer = Trainer(model or tiny(), args, train_dataset=DATA, eval_dataset=DATA[:4], callbacks=list(callbacks))
    if scale:  # as fp16=True does on a GPU
        trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        trainer.accelerator.native_amp, trainer.accelerator.state._mixed_precision = True, "fp16"
    return trainer


def zeros(model):
    weights = [each for name, each in model.named_parameters() if ".h." in name and each.ndim == 2]
    return sum(int((each == 0).sum()) for each in weights) / sum(each.numel() for each in weights)


def logged(trainer, key="sparsity"):
    return [entry[key] for entry in trainer.state.log_history if "loss" in entry]


def test_fractions_count_optimizer_steps_under_accumulation(tmp_path, capsys):
    trainer = trainer_of(tmp_path, PruningCallback(RECIPE, start=0.25, end=0.75))
    with warnings.catch_warnings(action="error", category=UserWarning):
        trainer.train()
    expected = [sw.Schedule("cubic", 3, 9).sparsity(step, 0.8) for step in range(1, 13)]
    assert logged(trainer) == pytest.approx(expected, abs=1e-3)
    assert zeros(trainer.model) == logged(trainer)[-1]
    assert sw.read_scaler_log(capsys.readouterr().out)["loss"].tolist() == pytest.approx(logged(trainer, "loss"), 1e-3)


def test_skipped_steps_do_not_count(tmp_path):
    callback = PruningCallback(sw.Recipe(0.8, schedule=sw.Schedule("linear", 0, 4)))
    trainer = trainer_of(tmp_path, callback, scale=2.0**22)
    trainer.train()
    applied = torch.tensor(logged(trainer, "grad_norm")).isfinite().cumsum(0)
    assert 4 <= applied[-1] == callback.pruner.statistics.step < 12
    assert logged(trainer) == pytest.approx((applied.clamp(max=4) * 0.2).tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("recipe", "options", "scale"),
    [(RECIPE, {"end": 0.75}, 2.0**20), (sw.Recipe(0.7, score="random"), {"rewire": sw.Rewire(every=2)}, None)],
    ids=["fp16", "rewiring"],
)
def test_a_moved_checkpoint_resumes_to_the_bit(tmp_path, recipe, options, scale):
    whole = trainer_of(tmp_path, PruningCallback(recipe, **options), scale=scale, save_strategy="steps", save_steps=7)
    whole.train()
    moved = shutil.move(tmp_path / "checkpoint-7", tmp_path / "elsewhere")
    resumed = trainer_of(tmp_path / "again", PruningCallback(recipe, **options), model=tiny(1), scale=scale)
    with warnings.catch_warnings(action="error", category=UserWarning):
        resumed.train(str(moved))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert logged(resumed) == logged(whole)
    found = sw.read_scaler_log(moved)
    assert (found["step"].tolist(), found["loss"].tolist()) == (list(range(1, 8)), logged(whole, "loss")[:7])


def test_a_checkpoint_without_the_state_warns_and_keeps_its_zeros(tmp_path):
    saving = {"save_strategy": "steps", "save_steps": 6, "save_only_model": True}
    trainer_of(tmp_path, PruningCallback(RECIPE, end=0.75), **saving).train()
    pruned = GPT2LMHeadModel.from_pretrained(tmp_path / "checkpoint-6").transformer.h[0].mlp.c_fc.weight == 0
    resumed = trainer_of(tmp_path, PruningCallback(RECIPE, end=0.75))
    with pytest.warns(UserWarning, match="step 6 from a checkpoint without the Pruner's state"):
        resumed.train(str(tmp_path / "checkpoint-6"))
    assert not resumed.model.transformer.h[0].mlp.c_fc.weight[pruned].any()
    assert zeros(resumed.model) == pytest.approx(0.8, abs=1e-3)


def test_a_run_shorter_than_its_schedule_warns_before_and_after(tmp_path):
    callback = PruningCallback(sw.Recipe(0.8, schedule=sw.Schedule("linear", 0, 40)))
    with pytest.warns(UserWarning, match="will stop at 6.0%"), pytest.warns(UserWarning, match="ended after 3 .* 6.0%"):
        trainer_of(tmp_path, callback, max_steps=3).train()


def test_going_back_to_a_denser_best_model_warns(tmp_path):
    best = {"eval_strategy": "steps", "save_strategy": "steps", "save_steps": 1, "load_best_model_at_end": True}
    trainer = trainer_of(tmp_path, PruningCallback(RECIPE, end=1), max_steps=3, **best)
    trainer.args.metric_for_best_model, trainer.args.greater_is_better = "order", False
    trainer.compute_metrics = lambda _: {"order": trainer.state.global_step}
    with pytest.warns(UserWarning, match="checkpoint-1, which has 56.3% sparsity, not 80.0%"):
        trainer.train()


def test_the_trainers_own_reporters_get_the_sparsity(tmp_path):
    trainer = trainer_of(tmp_path, PruningCallback(RECIPE, end=1), max_steps=3, report_to=["tensorboard"])
    trainer.train()
    scalars = sw.read_runs(tmp_path).scalars
    assert scalars[scalars["tag"] == "train/sparsity"]["value"].tolist() == pytest.approx(logged(trainer))
    assert sw.read_scaler_log(tmp_path)["grad_norm"].tolist() == pytest.approx(logged(trainer, "grad_norm"))


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        (0.8, {}, "must be an sw.Recipe"),
        (RECIPE, {"end": 80}, "write 0.8"),
        (RECIPE, {"start": 0.9}, "before start"),
        (RECIPE, {"rewrie": None}, "'rewire'"),
        (sw.Recipe(0.5, pattern="width"), {}, "masks weights"),
    ],
)
def test_mistakes_are_refused_before_training(recipe, options, message):
    with pytest.raises(sw.Error, match=message):
        PruningCallback(recipe, **options)


@pytest.mark.parametrize(
    ("variable", "name"), [("FSDP", "FSDP"), ("DEEPSPEED", "DeepSpeed"), ("MEGATRON_LM", "Megatron-LM")]
)
def test_sharding_that_accelerate_launch_asks_for_is_refused(tmp_path, monkeypatch, variable, name):
    trainer = trainer_of(tmp_path, PruningCallback(RECIPE))
    # This is how the launcher tells its processes. Set earlier, it would need a GPU or the library itself.
    monkeypatch.setenv(f"ACCELERATE_USE_{variable}", "true")
    with pytest.raises(sw.Error, match=f"cannot prune under {name}"):
        trainer.train()
    assert zeros(trainer.model) == 0


@pytest.mark.parametrize("when", ["before", "while training"])
def test_merging_lora_fills_the_zeros_until_the_masks_are_applied(tmp_path, when):
    from peft import LoraConfig, get_peft_model

    base = sw.plan(tiny(), RECIPE).to_module() if when == "before" else tiny()
    adapted = get_peft_model(base, LoraConfig(target_modules=["c_attn", "c_fc"], fan_in_fan_out=True, r=2))
    callbacks = [] if when == "before" else [PruningCallback(RECIPE, end=0.5)]
    trainer_of(tmp_path, *callbacks, model=adapted, max_steps=4).train()
    kept = {adapted.get_parameter(name): mask for name, mask in sw.masks_from_zeros(adapted).items()}
    merged = adapted.merge_and_unload()
    assert zeros(merged) < 0.5
    for weight, mask in kept.items():
        weight.data.mul_(mask)
    assert zeros(merged) == pytest.approx(0.8, abs=1e-3)
