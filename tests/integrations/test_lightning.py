import warnings

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from pandas import read_csv
from torch import nn
from torch.utils.data import DataLoader

import sparsewidgets as sw
from sparsewidgets.integrations.lightning import PruningCallback

pytestmark = pytest.mark.filterwarnings("ignore:.*(workers|LeafSpec|not empty|ckpt_path)")

INPUTS = torch.randn(28, 10, generator=torch.Generator().manual_seed(0))
RECIPE = sw.Recipe(0.8, allocation="global")


class Regression(lightning.LightningModule):
    def __init__(self, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.net = nn.Sequential(nn.Linear(10, 50), nn.Tanh(), nn.Linear(50, 10))

    def training_step(self, batch, index):
        return nn.functional.mse_loss(self.net(batch), batch.flip(1))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)

    def zeros(self):
        return sum(int((layer.weight == 0).sum()) for layer in self.net[::2]) / 1000


def fit(module, *callbacks, scale=None, resume=None, **options):
    """An epoch has 7 batches, which make 3 optimizer steps."""
    scaler = scale and MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))
    usual = {"max_epochs": 4, "accumulate_grad_batches": 3, "accelerator": "cpu", "log_every_n_steps": 1}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = any(isinstance(each, ModelCheckpoint) for each in callbacks)
    trainer = lightning.Trainer(
        callbacks=list(callbacks), plugins=scaler, enable_checkpointing=saves, **usual | quiet | options
    )
    trainer.fit(module, DataLoader(INPUTS, 4), ckpt_path=resume, weights_only=True)
    return trainer


def test_fractions_count_optimizer_steps_under_accumulation(tmp_path):
    module, logger = Regression(), CSVLogger(tmp_path)
    fit(module, PruningCallback(RECIPE, start=0.25, end=0.75), logger=logger)
    expected = [sw.Schedule("cubic", 3, 9).sparsity(step, 0.8) for step in range(1, 13)]
    assert read_csv(f"{logger.log_dir}/metrics.csv")["sparsity"].tolist() == pytest.approx(expected, abs=1e-3)
    assert module.zeros() == 0.8


def test_skipped_steps_do_not_count_and_a_schedule_that_they_cut_short_warns():
    module, callback = Regression(), PruningCallback(RECIPE, end=1)
    with pytest.warns(UserWarning, match="Pruning ended after"):
        trainer = fit(module, callback, scale=2.0**23)
    applied = int(trainer.optimizers[0].state[module.net[0].weight]["step"])
    assert 0 < callback.pruner.statistics.step == applied < trainer.global_step
    assert module.zeros() == pytest.approx(sw.Schedule("cubic", 0, 12).sparsity(applied, 0.8), abs=1e-3)


@pytest.mark.parametrize(
    ("recipe", "options", "scale"),
    [(RECIPE, {"end": 0.7}, 2.0**21), (sw.Recipe(0.7, score="random"), {"rewire": sw.Rewire(every=2)}, None)],
    ids=["fp16", "rewiring"],
)
def test_a_checkpoint_resumes_to_the_bit(tmp_path, recipe, options, scale):
    whole, resumed = Regression(), Regression(1)
    fit(whole, PruningCallback(recipe, **options), ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1), scale=scale)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*Prun")
        fit(resumed, PruningCallback(recipe, **options), scale=scale, resume=tmp_path / "epoch=1.ckpt")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert resumed.zeros() >= recipe.sparsity


def test_a_checkpoint_without_the_state_warns(tmp_path):
    fit(Regression(), max_epochs=1).save_checkpoint(tmp_path / "dense.ckpt")
    with pytest.warns(UserWarning, match="step 3 from a checkpoint without the Pruner's state.* 70.0% sparsity"):
        fit(module := Regression(), PruningCallback(RECIPE, end=0.5), resume=tmp_path / "dense.ckpt")
    assert module.zeros() == 0.8


def test_a_run_that_is_made_longer_keeps_its_schedule_and_masks():
    module, callback = Regression(), PruningCallback(RECIPE, end=1)
    trainer = fit(module, callback, max_epochs=1)
    kept, trainer.fit_loop.max_epochs = callback.pruner.masks["net.0.weight"], 2
    trainer.fit(module, DataLoader(INPUTS, 4))
    assert callback.pruner.statistics.step == 6
    assert torch.equal(module.net[0].weight != 0, kept)


def test_fractions_need_a_length_and_one_optimizer():
    with pytest.raises(sw.Error, match="does not know its length"):
        fit(Regression(), PruningCallback(RECIPE, end=0.5), max_epochs=-1)
    module = Regression()
    module.automatic_optimization = False
    module.configure_optimizers = lambda: [torch.optim.SGD(layer.parameters()) for layer in module.net[::2]]
    with pytest.raises(sw.Error, match="this module has 2"):
        fit(module, PruningCallback(RECIPE), accumulate_grad_batches=1)
