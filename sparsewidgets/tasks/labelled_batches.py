"""A DataLoader or labelled batches as single examples, in a seeded order that does not depend on their own."""

import copy
import hashlib
import heapq
import itertools
import operator
import random
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, Dataset, IterableDataset

from .. import progress, turns
from ..errors import Error, listed
from ..running.batches import Batch, blaming, each_batch, tensors_in

LABEL_KEYS = ("labels", "label", "targets", "target", "y")
_USUAL_BATCH = 32
_MAX_TENSORS = 8  # in one flat batch. A longer tuple holds pictures
#: Of batches that can only be read in order, so many rows are kept, unless they take more than so many bytes.
KEPT_ROWS, KEPT_BYTES = 20_000, 2**30
#: Batches that go on beyond their length, or have none, may be endless. Their reading ends after so many rows or bytes.
READ_ROWS, READ_BYTES = 200_000, 2**32


class Row(NamedTuple):
    inputs: Sequence[Tensor] | Mapping[str, Tensor]
    label: Tensor
    where: str


class LabelledBatches:
    """Each row is read once and kept. So a generator can serve again, and random augmentation gives no second copy."""

    def __init__(self, data: Any, label_key: str | None = None, seed: int = 0) -> None:
        self._data: Any = DataLoader(data, _USUAL_BATCH) if _is_indexed(data) else data
        self._label_key, self._seed = label_key, seed
        self.name = "the DataLoader" if isinstance(data, DataLoader) else "the batches"
        #: These are known once the rows have been counted. `total` stays None if the reading was cut short.
        self.total: int | None = None
        self.note, self.batch_size = "", 1
        self._read = turns.Once[list[Row | int]]()  # a number is the dataset's index of a row that is still to be read

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: int) -> Row:
        if isinstance(row := self._rows[place], int):
            loader = self._data
            with blaming(f"Reading item {row:,} of the DataLoader's dataset"):
                batch = loader.collate_fn([loader.dataset[row]])
            row = self._rows[place] = _copied(next(self._split(batch, f"item {row:,} of the dataset")))
        return row

    @property
    def _rows(self) -> list[Row | int]:
        return self._read.get(lambda: self._by_index() or self._in_one_pass())

    def _by_index(self) -> list[Row | int]:
        """Only the rows that the loader's sampler gives, since it may keep part of the dataset for validation."""
        loader = self._data
        if not _has_indices(loader):
            return []
        is_stock = type(loader.batch_sampler) is BatchSampler
        sampler = copy.copy(loader.batch_sampler.sampler if is_stock else loader.batch_sampler)
        if hasattr(sampler, "generator"):
            sampler.generator = torch.Generator().manual_seed(self._seed)
        with blaming("The DataLoader's sampler"):
            self.batch_size = loader.batch_size or len(next(iter(loader.batch_sampler), [0]))
            drawn = iter(sampler) if is_stock else itertools.chain.from_iterable(sampler)
            indices = list(itertools.islice(drawn, max(READ_ROWS, len(loader.dataset))))
        if not all(hasattr(each, "__index__") for each in indices):
            return []
        distinct = sorted(set(map(int, indices)))
        self.total = len(distinct)
        return [*random.Random(self._seed).sample(distinct, len(distinct))]

    def _in_one_pass(self) -> list[Row | int]:
        """The rows whose seeded hashes are highest. They are a fair sample in any order, and repeats count once."""
        heap, kept = list[bytes](), dict[bytes, Row]()
        count = read = held = 0
        promised = operator.length_hint(self._data)
        with blaming(f"Reading {self.name}"):
            for done, batch in enumerate(each_batch(self._data, self._seed)):
                progress.check()
                rows = list(self._split(batch, ""))
                self.batch_size = max(self.batch_size, len(rows))
                for row in rows:
                    count, read = count + 1, read + _size(row)
                    key, is_full = self._hash(row), len(kept) >= KEPT_ROWS or held > KEPT_BYTES
                    if key not in kept and not (is_full and key < heap[0]):
                        if is_full:
                            held -= _size(kept.pop(heapq.heappop(heap)))
                        heapq.heappush(heap, key)
                        kept[key], held = _copied(row._replace(where=f"row {count:,}")), held + _size(row)
                if done >= promised and (count >= READ_ROWS or read >= READ_BYTES):
                    self.note = f"from the first {count:,} rows"
                    break
            else:
                self.total = count
        return [kept[key] for key in sorted(kept, reverse=True)]

    def _hash(self, row: Row) -> bytes:
        digest = hashlib.blake2b(str(self._seed).encode(), digest_size=16)
        for tensor in tensors_in(row):
            digest.update(tensor.double().numpy().tobytes() if tensor.itemsize == 2 else tensor.numpy().tobytes())
        return digest.digest()

    def _split(self, batch: Batch, where: str) -> Iterator[Row]:
        inputs, labels = _inputs_and_labels(batch, self._label_key)
        parts = [*tensors_in(inputs), labels]
        for *own, label in zip(*(each.detach().cpu() for each in parts), strict=True):
            yield Row(dict(zip(inputs, own, strict=True)) if isinstance(inputs, Mapping) else own, label, where)


def as_batches(inputs: Any, labels: Any, seed: int, **for_others: Any) -> Any:
    """What `Examples` was given, as labelled batches if it is such. `for_others` are the options that those refuse."""
    if isinstance(inputs, LabelledBatches) or not _holds_batches(inputs):
        return inputs
    given = [name for name, value in for_others.items() if value is not None]
    if labels is not None and not isinstance(labels, str):
        given.append("labels")
    if not given:
        return LabelledBatches(inputs, labels, seed)
    if isinstance(inputs, DataLoader | Iterator):
        raise Error(f"Batches are used as they are, and bring their own labels. Leave out {given[0]}=.")
    return inputs  # such as a few pictures, or records for a processor


def _holds_batches(value: Any) -> bool:
    """Whether it is a source of batches of tensors, and not of texts, records or single pictures."""
    if isinstance(value, DataLoader | Iterator):
        return True
    if isinstance(value, IterableDataset):
        return not type(value).__module__.startswith("datasets.")
    if isinstance(value, tuple | list) and value and all(isinstance(each, Tensor) for each in value):
        return 1 < len(value) <= _MAX_TENSORS and (isinstance(value, tuple) or value[-1].ndim < value[0].ndim)
    first = value[0] if (isinstance(value, tuple | list) or _is_indexed(value)) and len(value) else value
    return isinstance(first, Mapping | tuple | list) and next(tensors_in(first), None) is not None


def has_labels(batch: Batch) -> bool:
    try:
        _inputs_and_labels(batch, None)
    except Error:
        return False
    return True


def _inputs_and_labels(batch: Batch, label_key: str | None) -> tuple[list[Tensor] | dict[str, Tensor], Tensor]:
    """The labels are the last item of a tuple, or have one of the usual keys in a dict."""
    *before, last = batch if isinstance(batch, tuple | list) and batch else [batch]
    if isinstance(last, Mapping) and not before:
        keys = [label_key] if label_key else LABEL_KEYS
        key = next((each for each in keys if isinstance(last.get(each), Tensor)), None)
        if key is None:
            raise Error(
                f"A batch has the keys {listed(list(last), 8)}, and no tensor of labels as "
                f"{' or '.join(map(repr, keys))}. Name its key with labels=."
            )
        before, last = [{name: own for name, own in last.items() if name != key}], last[key]
    if before and isinstance(before[0], Mapping):
        named = {name: own for name, own in before[0].items() if isinstance(own, Tensor) and name != "labels"}
        inputs: list[Tensor] | dict[str, Tensor] = named
    else:
        inputs = list(tensors_in(before))
    if not inputs or not isinstance(last, Tensor):
        raise Error("A batch needs tensors of inputs and then one of labels, as in (x, y), (x1, x2, y) or a dict.")
    shapes = [tuple(each.shape) for each in (*tensors_in(inputs), last)]
    if not last.ndim or any(shape[:1] != last.shape[:1] for shape in shapes):
        raise Error(
            "Each tensor of a batch needs a row for each example, and a batch has the shapes "
            f"{', '.join(map(str, shapes))}. Put single examples in a DataLoader."
        )
    return inputs, last


def _is_indexed(data: Any) -> bool:
    return isinstance(data, Dataset) and isinstance(data, Sized) and not isinstance(data, IterableDataset)


def _has_indices(loader: Any) -> bool:
    """A subclass may change its batches as it gives them, so it is read in one pass."""
    if type(loader) is not DataLoader or isinstance(loader.dataset, IterableDataset):
        return False
    return loader.batch_sampler is not None and isinstance(loader.dataset, Sized)


def _size(row: Row) -> int:
    return sum(each.nbytes for each in tensors_in(row))


def _copied(row: Row) -> Row:
    """A view would keep its whole batch in memory, and the user may fill that again."""
    inputs = row.inputs
    with torch.inference_mode(False):
        if isinstance(inputs, Mapping):
            return Row({name: own.clone() for name, own in inputs.items()}, row.label.clone(), row.where)
        return Row([own.clone() for own in inputs], row.label.clone(), row.where)
