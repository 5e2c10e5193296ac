"""What each of the two processes of test_distributed.py does in the Hugging Face Trainer and in Lightning."""

import lightning
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader

import sparsewidgets as sw
from sparsewidgets.integrations.lightning import PruningCallback as LightningCallback
from sparsewidgets.integrations.transformers import PruningCallback as TransformersCallback

from .loops import batch, network

# Each rank gets 6 batches of 4, which make an epoch of 3 optimizer steps.
ROWS = [{"inputs": inputs, "labels": label} for inputs, label in zip(*batch(0, 48), strict=True)]


class Classifier(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        self.net = network(seed)

    def forward(self, inputs, labels):
        return {"loss": cross_entropy(self.net(inputs), labels)}


class LitClassifier(Classifier, lightning.LightningModule):
    def training_step(self, rows, index):
        return self(**rows)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


class ShardedClassifier(LitClassifier):
    def configure_model(self):
        fully_shard(self.net, mesh=self.device_mesh["data_parallel"])


def in_transformers(rank, folder, recipe, options, resume):
    module, callback = Classifier(rank), TransformersCallback(recipe, **options)
    sizes = {"num_train_epochs": 3, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 2}
    quiet = {"disable_tqdm": True, "report_to": [], "use_cpu": True, "ddp_backend": "gloo"}
    args = transformers.TrainingArguments(str(folder), learning_rate=0.01, save_strategy="epoch", **sizes, **quiet)
    trainer = transformers.Trainer(module, args, train_dataset=ROWS, callbacks=[callback])
    trainer.train(str(folder / "checkpoint-3") if resume else None)
    assert isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel)
    return dict(callback.pruner.masks), module.state_dict()


def lightning_trainer(strategy, *callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, callbacks=[*callbacks], **quiet | options)


def in_lightning(rank, folder, recipe, options, resume):
    module, callback = LitClassifier(rank), LightningCallback(recipe, **options)
    saving = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    trainer = lightning_trainer("ddp", callback, saving, max_epochs=3, accumulate_grad_batches=2)
    trainer.fit(module, DataLoader(ROWS, 4), ckpt_path=folder / "epoch=0.ckpt" if resume else None)
    assert trainer.world_size == 2
    return dict(callback.pruner.masks), module.state_dict()


def trained(rank, folder):
    """The ranks start from different weights, and score them on different data."""
    inputs, labels = batch(100 + rank)
    scoring = {"data": [{"inputs": inputs, "labels": labels}], "loss": lambda module, rows: module(**rows)["loss"]}
    cases = {
        "scored": (sw.Recipe(0.7, score="gradient", allocation="global"), {"end": 0.7, **scoring}),
        "rigl": (sw.Recipe(0.7), {"rewire": sw.Rewire("gradient", every=2)}),
    }
    results = {}
    for trainer, run in {"transformers": in_transformers, "lightning": in_lightning}.items():
        for name, case in cases.items():
            for resume in (False, True):
                results[trainer, name, resume] = run(rank, folder / trainer / name, *case, resume)
                torch.distributed.barrier()
    return results


def refusals():
    """What is said of weights that are really sharded."""

    def in_strategy():
        strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
        trainer = lightning_trainer(
            strategy, LightningCallback(sw.Recipe(0.5)), max_steps=1, enable_checkpointing=False
        )
        trainer.fit(ShardedClassifier(0), DataLoader(ROWS, 4))

    def in_own_loop():
        net = fully_shard(network())
        sw.Pruner(net, sw.Recipe(0.5), torch.optim.SGD(net.parameters()))

    said = []
    for attempt in (in_strategy, in_own_loop):
        try:
            attempt()
        except sw.Error as error:
            said.append(str(error))
    return said
