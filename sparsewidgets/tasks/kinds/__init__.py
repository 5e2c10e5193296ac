"""Task kinds: how one kind of model's examples are encoded, split, scored and shown.

A new one is a `TaskKind` in a module of its own, and an entry in KINDS.
"""

from ...checkpoints.transformers_adapter.tasks import Purpose
from ..reading import Layout, Source, holds_classes, read
from .base import TaskKind
from .causal_lm import CausalLanguageModel
from .classifier import Classifier, ImageClassifier
from .embedder import Retrieval
from .encoder import HeadlessEncoder, HeadlessImageEncoder
from .encoder_decoder import EncoderDecoder
from .masked_lm import MaskedLanguageModel
from .question_answering import QuestionAnswering
from .regression import ImageRegression, Regression
from .reranker import OneScore, Reranker
from .several_labels import ImageSeveralLabels, SeveralLabels
from .tagger import Tagger

__all__ = ["KINDS", "TaskKind", "chosen", "guessed", "named", "names", "recognised", "why_unsupported"]

#: A model is of the first kind that recognises it. Kinds for texts and for pictures may share a name.
KINDS: list[TaskKind] = [
    Retrieval(),
    Reranker(),
    OneScore(),
    SeveralLabels(),
    ImageSeveralLabels(),
    Regression(),
    ImageRegression(),
    Tagger(),
    QuestionAnswering(),
    Classifier(),
    ImageClassifier(),
    MaskedLanguageModel(),
    CausalLanguageModel(),
    EncoderDecoder(),
    HeadlessEncoder(),
    HeadlessImageEncoder(),
]


def names() -> list[str]:
    return list(dict.fromkeys(kind.name for kind in KINDS))


def named(name: str, modality: str | None = None) -> TaskKind:
    """The kind of this name. Of several, it is the one for this modality."""
    return max((kind for kind in KINDS if kind.name == name), key=lambda kind: kind.modality == modality)


def chosen(name: str, purpose: Purpose) -> TaskKind:
    """The kind for a user who gave this name. The cosine of a tagger's or a ranker's scores would hide the damage."""
    own = recognised(purpose)
    if name == HeadlessEncoder.name and isinstance(own, Tagger | QuestionAnswering | Reranker | Regression):
        return own
    return named(name, purpose.modality)


def recognised(purpose: Purpose) -> TaskKind | None:
    return next((kind for kind in KINDS if kind.modality == purpose.modality and kind.recognises(purpose)), None)


def why_unsupported(purpose: Purpose) -> str | None:
    """Only a model from transformers can be refused, since other modules do not say what they are."""
    if purpose.class_name and recognised(purpose) is None:
        return f"Examples have no metric for this {purpose.class_name}."
    return None


def guessed(source: Source) -> TaskKind:
    """The kind of a module that does not say what it is: pictures or labels mean a classifier."""
    contents = read(source, Layout(running_text=True, labels=holds_classes))
    has_classes = contents.modality == "pictures" or any(row.label is not None for row in contents.rows)
    return named(Classifier.name if has_classes else CausalLanguageModel.name)
