"""`sw.Examples`: what the user brings, before any model is known."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import checks
from ..errors import Error, listed
from ..text_files import checked_encoding
from . import kinds
from .labelled_batches import LabelledBatches, as_batches
from .reading import Source, is_instance, is_path, is_table

MAX_LIMIT = 100_000


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Examples(Source):
    """Texts or pictures to calibrate on and to measure quality with. Pass them as `data=`.

    They are read when they meet a model, which decides how they are prepared and what the metric is.

    Args:
        inputs: The path of a text file, a table (CSV, TSV, JSON, JSON Lines, Parquet or Excel), a fastText or CoNLL
            file, or a folder of pictures or texts. Or a DataFrame, a Dataset or IterableDataset of datasets, or a list
            of strings, pairs of strings, records, conversations, images or paths. Or a DataLoader, or batches of
            tensors with their labels.
        labels: The right answers: a list, or the name of a table's column, or the names of several, or the key of
            the labels in batches that are dicts. False uses none. By default they are found.
        test: The examples to measure on, as for `inputs` or as another `Examples`. By default a seeded fifth of
            `inputs` is held out.
        length: The most tokens in an example. By default 256 to 512, by the kind of task, or less if the model or the
            text allows no more.
        limit: How many examples to calibrate on.
        processor: A tokenizer or an image processor, the Hub id or folder of one, or a function from one text to its
            token ids or from one picture to its tensor. By default it is the model's own.
        test_limit: How many examples to measure on.
        text: The name of a table's column of texts, or two names for pairs. By default it is found.
        kind: "causal-lm", "masked-lm", "classifier", "multi-label", "regression", "token-classifier",
            "question-answering", "embedder", "reranker", "encoder-decoder" or "encoder". By default the model says.
        seed: For choosing the examples, and the tokens that are masked.
        encoding: That of the text files, such as "cp1252". By default it is detected.
        classes: The model's class for each label, as in `{"0": "negative", "4": "positive"}`. A string is the name of
            a class, a number is its id, and None leaves the label's rows out.

    Example:
        >>> images, digits = sw.demo.data("test")
        >>> examples = sw.Examples(list(images), labels=digits, processor=lambda image: image)
        >>> sw.plan(sw.demo.model(), sw.Recipe(0.5), data=examples).measure().name
        'Accuracy'
    """

    test: "Examples | None"
    length: int | None
    limit: int | None
    processor: Any
    test_limit: int | None
    kind: str | None

    @checks.strict_options
    def __init__(
        self,
        inputs: Any,
        *,
        labels: Any = None,
        test: Any = None,
        length: int | None = None,
        limit: int | None = None,
        processor: Any = None,
        test_limit: int | None = None,
        text: str | Sequence[str] | None = None,
        kind: str | None = None,
        seed: int = 0,
        encoding: str | None = None,
        classes: Mapping[Any, str | int | None] | None = None,
    ) -> None:
        if not (processor is None or callable(processor) or isinstance(processor, str | os.PathLike)):
            raise Error(f"processor must be a tokenizer, an image processor or a function, not {processor!r:.80}.")
        if test is not None and not isinstance(test, Examples):
            shared = labels if isinstance(labels, str | bool) else None
            test = Examples(test, labels=shared, text=text, encoding=encoding, classes=classes, seed=seed)
        columns = None if text is None else tuple(map(str, text if isinstance(text, list | tuple) else [text]))
        if columns is not None and len(columns) not in (1, 2):
            raise Error(f"text names one column, or two for pairs, not {text!r:.80}.")
        seed = checks.whole("seed", seed)
        inputs = as_batches(inputs, labels, seed, processor=processor, text=text, length=length, classes=classes)
        vars(self).update(
            inputs=inputs if isinstance(inputs, LabelledBatches) else _listed("inputs", inputs),
            labels=labels
            if labels is None or labels is False or isinstance(labels, str)
            else _listed("labels", labels),
            test=test,
            length=None if length is None else checks.whole("length", length, 4, 2**20),
            limit=None if limit is None else checks.whole("limit", limit, 1, MAX_LIMIT),
            processor=processor,
            test_limit=None if test_limit is None else checks.whole("test_limit", test_limit, 1, MAX_LIMIT),
            text=columns,
            kind=None if kind is None else checks.choice("kind", kind, kinds.names()),
            seed=seed,
            encoding=checked_encoding(encoding),
            classes=None if classes is None else _checked_classes(classes),
        )

    def __repr__(self) -> str:
        inputs = self.inputs
        if isinstance(inputs, LabelledBatches):  # its length would read it
            return f"<Examples from {inputs.name}>"
        size = f"{len(inputs):,} items" if hasattr(inputs, "__len__") else "a stream"
        return f"<Examples from {os.fspath(inputs) if is_path(inputs) else size}>"


def as_examples(data: Any) -> Examples | None:
    """The examples that `data` stands for. None for batches of tensors, which are used as they are."""
    if isinstance(data, Examples):
        return data
    first = data[0] if isinstance(data, list | tuple) and data else None
    is_list = _has_text(first) or is_instance(first, "PIL.Image", "Image")
    is_whole = is_path(data) or is_table(data) or is_instance(data, "pandas", "Series") or _has_splits(data)
    return Examples(data) if is_whole or is_list else None


def _has_text(item: Any) -> bool:
    """Whether this is a text or a path, or holds one. A batch may have texts too, but beside its tensors."""
    parts = item.values() if isinstance(item, Mapping) else item if isinstance(item, list | tuple) else None
    if parts is None:
        return is_path(item)
    return not any(isinstance(part, torch.Tensor) for part in parts) and any(map(_has_text, parts))


def _has_splits(data: Any) -> bool:
    return isinstance(data, dict) and bool(data) and all(map(is_table, data.values()))


def _checked_classes(classes: Any) -> dict[Any, Any]:
    if not isinstance(classes, Mapping) or not all(isinstance(each, str | int | None) for each in classes.values()):
        raise Error(
            f'classes maps each label to a class, as in {{"0": "negative", "4": 1}}, and is not {classes!r:.80}.'
        )
    return dict(classes)


def _listed(name: str, value: Any) -> Any:
    if name == "inputs" and (is_path(value) or is_table(value)):
        return value
    if _has_splits(value):
        raise Error(
            f"This dataset has the splits {listed(list(value))}. Pass one, as in dataset[{next(iter(value))!r}]."
        )
    if not hasattr(value, "__len__") or isinstance(value, bytes | dict | set):
        raise Error(f"{name} must be a path, a table or a list, not a {type(value).__name__}.")
    if is_instance(value, "pandas", "DataFrame"):
        return value.to_numpy().tolist()
    if is_instance(value, "pandas", "Series"):
        value = value.astype(object).where(value.notna(), None)
    return value.tolist() if getattr(value, "ndim", None) == 1 else list(value)
