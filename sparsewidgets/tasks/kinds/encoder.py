"""Encoders without a head, for texts and for pictures, which are judged by how far their embeddings move."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...checkpoints.transformers_adapter.embedders import embedder_of
from ...checkpoints.transformers_adapter.tasks import Purpose
from ...model.model import Model
from ...running.batches import Batch
from ..encoding import Encoder
from ..metrics import Metric, Objective
from ..reading import Contents, Example
from .base import Case, Changes, TakesPictures, TaskKind
from .embedder import Embeds

_COSINE_SIMILARITY = Objective(
    Metric("Cosine similarity", True, about="How nearly the embeddings point as the dense ones do: 1 is the same."),
    nn.functional.cosine_similarity,
)


class HeadlessEncoder(Embeds):
    name = "encoder"
    advice, sample_path = "Texts, one on each line, or a table of them.", "sentences.txt"

    def recognises(self, purpose: Purpose) -> bool:
        return purpose.class_name.endswith("Model") and not purpose.generates and not purpose.is_encoder_decoder

    def fitted(self, model: Model, contents: Contents) -> TaskKind:
        return type(self)(embedder_of(model))

    def observe(self, module: nn.Module, batch: Batch) -> Tensor:
        return self.output(module, batch)

    def objective(self, *, labelled: bool) -> Objective:
        return _COSINE_SIMILARITY

    def changes(
        self, encoder: Encoder, examples: list[Example], batches: list[Batch], answers: Sequence[Tensor], limit: int
    ) -> Changes:
        cosines = torch.stack([nn.functional.cosine_similarity(rows, answers[0]) for rows in answers])
        cases = [
            Case(examples[at], [f"{each:.3f}" for each in cosines[:, at].tolist()], [True] * len(cosines))
            for at in cosines[-1].argsort(stable=True)[:limit].tolist()
        ]
        summary = f"The {len(cases):,} examples whose embeddings moved most, with their cosine similarity."
        return Changes(cases, summary)


class HeadlessImageEncoder(TakesPictures, HeadlessEncoder):
    pass
