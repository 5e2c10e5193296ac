"""Examples made ready for one model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import nn

from .. import progress
from ..checkpoints.transformers_adapter.tasks import Purpose, load_processor, purpose_of
from ..errors import Error
from ..model.model import Model
from ..numerics import devices
from ..paths import PathLike
from ..running.batches import Batch, Batches, blaming, device_of, on_device
from . import objectives, splitting, writing
from .description import Examples, Kind, is_path
from .encoding import Encoder
from .labels import with_class_ids
from .metrics import Measurement
from .processors import TOKENS, Processor
from .reading import Contents, Example, read
from .splitting import Encoded

_LENGTH, _MIN_LENGTH = 256, 16
_MIN_TOKENS = 64
_MIN_HELD_OUT_WINDOWS = 4
_TARGET_TOKENS = 32
# Sizes that two cores get through in a few seconds: to calibrate on, to hold out, and to take from a test set.
_TOKENS = (2048, 2048, 2048)
_TEXTS, _PICTURES, _TEXTS_WITH_TARGETS = (128, 256, 1024), (32, 64, 256), (32, 64, 256)
_MORE_FOR_TRAINING = 32


@dataclass(frozen=True, eq=False)
class Prepared:
    examples: Examples
    name: str
    note: str
    encoder: Encoder
    objective: objectives.Objective
    calibration: Batches
    calibration_count: int
    held_out: list[Batch]
    held_out_examples: list[Example]  # in the order of their batches

    def observe(self, module: nn.Module) -> torch.Tensor:
        """A row for each held-out example."""
        rows = []
        for done, batch in enumerate(self.held_out):
            progress.report("Measuring", done / len(self.held_out))
            with torch.no_grad(), blaming("The model's forward pass"):
                rows.append(devices.for_work(self.objective.observe(module, on_device(batch, device_of(module)))).cpu())
        return torch.cat(rows)

    def measurement(self, observed: torch.Tensor, dense: torch.Tensor) -> Measurement:
        value, error = self.objective.summarise(observed, dense)
        dense_value = self.objective.summarise(dense, dense)[0]
        return Measurement(value, self.objective.metric, error, dense_value, len(observed))


def prepare(examples: Examples, model: Model, *, for_training: bool = False) -> Prepared:
    """`for_training` takes more examples, and holds out the same ones."""
    if reason := model.why_cannot_run():
        raise Error(f"Examples need a model that can run. {reason}")
    progress.report("Reading the examples")
    purpose = purpose_of(model)
    kind = _kind(examples, purpose)
    contents, test = read(examples, kind), None if examples.test is None else read(examples.test, kind)
    _check_fit(model, purpose, kind, contents, test)
    processor = processor_for(model, examples.processor, pictures=contents.are_pictures)
    encoder = Encoder(kind, purpose, processor, _length(examples, purpose, processor), examples.seed)
    more = _MORE_FOR_TRAINING if for_training else 1
    with torch.device("cpu"), torch.inference_mode(False):
        if kind in ("causal-lm", "masked-lm"):
            calibration, held_out = _split_text(examples, encoder, contents, test, more)
        else:
            calibration, held_out = _split_rows(examples, encoder, contents, test, more)
    if not calibration or not held_out:
        raise Error(
            f"There are too few different examples in {contents.name}: {len(calibration)} to calibrate on and "
            f"{len(held_out)} to hold out. Bring at least ten, and a hundred or more for a reliable figure."
        )
    objective = _objective(kind, labelled=held_out[0].target is not None)
    if kind == "encoder-decoder":
        calibration, held_out = (_with_targets(model, part) for part in (calibration, held_out))
    held = encoder.batches(held_out)
    batches = Batches(batch for batch, _ in encoder.batches(calibration))
    shown = [example for _, part in held for example in part]
    name = contents.name if test is None else f"{contents.name} and {test.name}"
    return Prepared(
        examples,
        name,
        contents.note,
        encoder,
        objective,
        batches,
        len(calibration),
        [batch for batch, _ in held],
        shown,
    )


def processor_for(model: Model, given: object, *, pictures: bool) -> Processor:
    if callable(given):
        return Processor(given)
    progress.report("Loading the image processor" if pictures else "Loading the tokenizer")
    return Processor(load_processor(model, cast(PathLike, given) if is_path(given) else None, pictures=pictures))


def _kind(examples: Examples, purpose: Purpose) -> Kind:
    if examples.kind:
        return examples.kind
    if purpose.why_unsupported:
        raise Error(purpose.why_unsupported)
    if purpose.kind:
        return cast(Kind, purpose.kind)
    contents = read(examples, None)
    return "classifier" if contents.are_pictures or any(row.label is not None for row in contents.rows) else "causal-lm"


def _check_fit(model: Model, purpose: Purpose, kind: Kind, *all_contents: Contents | None) -> None:
    takes_pictures = purpose.takes_pictures if kind in ("classifier", "encoder") else False
    for contents in filter(None, all_contents):
        takes_pictures = contents.are_pictures if takes_pictures is None else takes_pictures
        if contents.are_pictures != takes_pictures:
            wanted, given = ("pictures", "texts") if takes_pictures else ("texts", "pictures")
            raise Error(f"{model.name} takes {wanted}, and {contents.name} holds {given}.")


def _length(examples: Examples, purpose: Purpose, processor: Processor) -> int:
    longest = min(purpose.max_length or 2**20, getattr(processor.own, "model_max_length", None) or 2**20)
    if examples.length and examples.length > longest:
        raise Error(f"length is {examples.length:,}, and the model takes at most {longest:,} tokens.")
    return int(examples.length or min(_LENGTH, longest))


def _split_text(
    examples: Examples, encoder: Encoder, contents: Contents, test: Contents | None, more: int
) -> tuple[list[Encoded], list[Encoded]]:
    enough = 5 * _MIN_HELD_OUT_WINDOWS * encoder.length
    tokens = sum(each.size for each in splitting.first(encoder.windows(contents), enough, lambda each: each.size))
    if tokens < _MIN_TOKENS:
        raise Error(
            f"There is too little text in {contents.name}: {tokens} tokens. Bring at least {_MIN_TOKENS}, and a few "
            "pages for a reliable figure."
        )
    if test is None and examples.length is None and tokens < enough:  # shorter windows, so that some can be held out
        encoder = replace(encoder, length=min(encoder.length, max(_MIN_LENGTH, tokens // (5 * _MIN_HELD_OUT_WINDOWS))))

    def part(*, held_out: bool) -> Iterator[Encoded]:
        if test is not None:
            return encoder.windows(test if held_out else contents)
        return splitting.fifth_of_stream(encoder.windows(contents), examples.seed, held_out=held_out)

    return _taken(examples, part, _TOKENS, more)


def _split_rows(
    examples: Examples, encoder: Encoder, contents: Contents, test: Contents | None, more: int
) -> tuple[list[Encoded], list[Encoded]]:
    def checked(rows: list[Example]) -> list[Example]:
        return with_class_ids(rows, encoder.purpose.label_names) if encoder.kind == "classifier" else rows

    if test is None:
        parts = splitting.fifth_of_rows(checked(contents.rows), examples.seed)
    else:
        parts = (
            splitting.shuffled(checked(contents.rows), examples.seed),
            splitting.shuffled(checked(test.rows), examples.seed),
        )
    sizes = _PICTURES if contents.are_pictures else _TEXTS_WITH_TARGETS if encoder.kind == "encoder-decoder" else _TEXTS
    return _taken(examples, lambda held_out: encoder.rows(parts[held_out], pictures=contents.are_pictures), sizes, more)


def _taken(
    examples: Examples, part: Callable[..., Iterator[Encoded]], sizes: tuple[int, int, int], more: int
) -> tuple[list[Encoded], list[Encoded]]:
    """The user's limits count examples. The default sizes of running text count tokens."""

    def take(limit: int | None, usual: int, held_out: list[Encoded] | None) -> list[Encoded]:
        stream = part(held_out=held_out is None)
        return splitting.first(stream, limit or usual, lambda each: 1 if limit else each.size, held_out or ())

    held_out = take(examples.test_limit, sizes[1 if examples.test is None else 2], None)
    return take(examples.limit, sizes[0] * more, held_out), held_out


def _objective(kind: Kind, *, labelled: bool) -> objectives.Objective:
    if kind == "classifier":
        return objectives.ACCURACY if labelled else objectives.AGREEMENT
    if kind == "encoder-decoder":
        return objectives.TARGET_LOSS if labelled else objectives.OWN_TARGET_LOSS
    return objectives.COSINE_SIMILARITY if kind == "encoder" else objectives.PERPLEXITY


def _with_targets(model: Model, part: list[Encoded]) -> list[Encoded]:
    missing = [each for each in part if each.target is None]
    if not missing:
        return part
    if len(missing) < len(part):
        raise Error(
            f"There is no target for {missing[0].example.where}, and others have one. Add it, or remove the row."
        )
    targets = writing.greedy(model, [each.inputs[TOKENS] for each in part], _TARGET_TOKENS)
    return [replace(each, target=target) for each, target in zip(part, targets, strict=True)]
