"""What the dense model and the pruned one write or predict, side by side."""

import base64
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, TypedDict
from weakref import WeakKeyDictionary

from .. import demo, progress
from ..analysis.calibration import Calibration
from ..checkpoints.loading import load
from ..checkpoints.transformers_adapter.tasks import purpose_of
from ..errors import Error, StaleError
from ..model.model import Model
from ..model.placing import with_room
from ..plans.plan import Plan, candidate_of
from ..running.runnable import opened
from ..targets.table import DEFAULT
from ..tasks import kinds, writing
from ..tasks.description import Examples
from ..tasks.encoding import Processor, processor_for
from ..tasks.kinds import base
from ..tasks.kinds.language import WritesText
from ..tasks.pictures import thumbnail
from ..tasks.prepared import Prepared, prepare

MAX_CASES = 40
_THUMBNAIL_PIXELS = 96
_MAX_LETTERS = 300
_QUESTION = "Why is the sea salty?"  # a chat model would only repeat the start of a sentence


class Hit(TypedDict):
    text: str
    right: bool


class Piece(TypedDict):
    """A run of a text. `tag` is None for one that is not marked, and empty for an answer."""

    text: str
    tag: str | None
    right: bool


class Case(TypedDict):
    text: str
    picture: str | None
    label: str | None
    answers: list[str]
    right: list[bool]
    # For each model, what stands in place of its answer where there is room: its top hits, or the text as it marks it.
    hits: list[list[Hit]] | None
    marks: list[list[Piece]] | None
    labelMarks: list[Piece] | None


class Writing(TypedDict):
    kind: Literal["writing"]
    prompt: str
    texts: list[str]


class Cases(TypedDict):
    kind: Literal["cases"]
    summary: str
    cases: list[Case]


class Failed(TypedDict):
    kind: Literal["failed"]
    summary: str


Comparison = Writing | Cases | Failed


class Predictions:
    def __init__(self, calibration: Calibration, *, is_demo: bool = False) -> None:
        self._calibration, self._model = calibration, calibration.model
        self._examples = examples = calibration.task.examples
        kind = kinds.recognised(purpose_of(self._model))
        can_write = self._model.why_cannot_run() is None and (not examples or examples.encoder.processor.is_tokenizer)
        self._writer = kind if isinstance(kind, WritesText) and can_write else None
        #: The prompt to begin with. None for a model that does not write.
        self.prompt = self._writer.prompt if self._writer else None
        if self.prompt and examples and isinstance(text := examples.held_out_examples[0].input, str):
            self.prompt = text[:_MAX_LETTERS]
        elif self.chats:
            self.prompt = _QUESTION
        self.available = bool(self.prompt) or is_demo or bool(examples and not isinstance(examples.kind, WritesText))
        # The last answer of the dense model and of each plan that is still in use, with its prompt.
        self._known: WeakKeyDictionary[Model | Plan, tuple[object, Any]] = WeakKeyDictionary()

    @cached_property
    def chats(self) -> bool:
        """Whether the model answers the prompt as a user's turn in a chat."""
        with suppress(Error):  # a missing tokenizer is reported once the model is to write
            return self._writer is not None and writing.chats(self._model, self._processor)
        return False

    def compare(self, plans: Sequence[Plan], prompt: str, format: str = DEFAULT) -> Comparison:
        """The dense model is the first column, and each plan a further one."""
        self._calibration.verify_all()
        prompt = (prompt.rstrip() or self.prompt) if self.prompt else ""
        sources: list[Model | Plan] = [self._model, *plans]
        for done, source in enumerate(sources):
            asked = prompt, candidate_of(source, format).key if isinstance(source, Plan) else None
            if source not in self._known or self._known[source][0] != asked:
                progress.report("Writing" if self.prompt else "Comparing the predictions", done / len(sources))
                with progress.quietly():
                    self._known[source] = asked, with_room(self._model, partial(self._answer, source, prompt, format))
        found = [self._known[source][1] for source in sources]
        if self._writer:
            continued = prompt if writing.continues(self._model, self._processor) else ""
            return {"kind": "writing", "prompt": continued, "texts": found}
        changes = self._held_out.changes(found, MAX_CASES)
        return {"kind": "cases", "summary": changes.summary, "cases": [_case(each) for each in changes.cases]}

    def compare_or_explain(
        self, plans: Sequence[Plan], prompt: str, explain: Callable[[Error], str], format: str = DEFAULT
    ) -> Comparison:
        """An error is returned in place of the outputs, so that it stops nothing else."""
        try:
            return self.compare(plans, prompt, format)
        except StaleError:
            raise
        except Error as error:
            return {"kind": "failed", "summary": explain(error)}

    def _answer(self, source: Model | Plan, prompt: str, format: str) -> Any:
        if self._writer:
            return self._writer.write(load(source), self._processor, prompt)
        with opened(candidate_of(source, format).runnable() if isinstance(source, Plan) else source) as module:
            return self._held_out.answers(module)

    @cached_property
    def _processor(self) -> Processor:
        return self._examples.encoder.processor if self._examples else processor_for(self._model, None, "texts")

    @cached_property
    def _held_out(self) -> Prepared:
        if self._examples is not None:
            return self._examples
        (images, digits), (unseen, unseen_digits) = demo.data(), demo.data("test")
        test = Examples(list(unseen), labels=unseen_digits)
        options: dict[str, Any] = {"limit": 1, "test_limit": len(unseen), "processor": lambda image: image}
        return prepare(Examples(list(images), labels=digits, test=test, **options), self._model)


def _case(case: base.Case) -> Case:
    given, picture = case.example.input, None
    if isinstance(given, str | tuple | list):
        text = given if isinstance(given, str) else " ‖ ".join(given)
    else:
        text = given.name if isinstance(given, Path) else case.example.where
        if small := thumbnail(given, case.example.where, _THUMBNAIL_PIXELS):
            small.save(buffer := io.BytesIO(), "jpeg", quality=85)
            picture = base64.b64encode(buffer.getvalue()).decode()
    hits, marked = case.hits, case.marked
    return {
        "text": _shortened(text),
        "picture": picture,
        "label": case.label,
        "answers": case.answers,
        "right": case.right,
        "hits": [[Hit(text=_shortened(hit.text), right=hit.right) for hit in own] for own in hits] if hits else None,
        "marks": [_pieces(marked.text, spans) for spans in marked.spans] if marked else None,
        "labelMarks": _pieces(marked.text, marked.label) if marked and marked.label is not None else None,
    }


def _shortened(text: str) -> str:
    return text if len(text) <= _MAX_LETTERS else text[: _MAX_LETTERS - 1] + "…"


def _pieces(text: str, spans: Sequence[base.Span]) -> list[Piece]:
    """The text is cut here, since a browser counts its characters differently."""
    pieces, done = list[Piece](), 0
    for span in spans:
        pieces.append({"text": text[done : span.start], "tag": None, "right": True})
        pieces.append({"text": text[span.start : span.end], "tag": span.tag, "right": span.right})
        done = span.end
    pieces.append({"text": text[done:], "tag": None, "right": True})
    return [piece for piece in pieces if piece["text"]]
