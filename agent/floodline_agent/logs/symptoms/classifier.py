"""Scores messages with DistilBERT, and remembers the scores so that the model sees each template once."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from floodline_agent.logs.parse.client_text import without_nginx_context
from floodline_agent.logs.parse.templates import shape_of, template_of
from floodline_agent.logs.symptoms.pressure import SURE, names_pressure
from floodline_agent.logs.symptoms.word_pieces import WordPieces
from floodline_models.loader import Manifest, load_model

MODEL_NAME = "logs"
# The number moves on when templates change so much that a model must be trained again.
FEATURES = ("log_template_1",)

_REMEMBERED = 10_000

Key = TypeVar("Key")


class Verdict(NamedTuple):
    template: str
    score: float
    symptom: bool


NO_WORDS = Verdict("", 0.0, False)


class _Memory(Generic[Key]):
    """Keeps what was used lately, in two generations: a stream of new keys cannot push out those still in use."""

    def __init__(self) -> None:
        self._young: dict[Key, Verdict] = {}
        self._old: dict[Key, Verdict] = {}

    def get(self, key: Key) -> Verdict | None:
        verdict = self._young.get(key)
        if verdict is None and (verdict := self._old.get(key)):
            self.put(key, verdict)
        return verdict

    def put(self, key: Key, verdict: Verdict) -> None:
        if len(self._young) >= _REMEMBERED:
            self._old, self._young = self._young, {}
        self._young[key] = verdict


class LogClassifier:
    """Three steps, each dearer than the last: the message's shape, its template, the model."""

    def __init__(self, models: Path | None = None, ignore: Sequence[str] = ()) -> None:
        # Checking its files takes a tenth of a short run. A user's own are refused at once, not midway through a log.
        self._model = cache(partial(load_model, MODEL_NAME, FEATURES, models))
        if models:
            self._model()
        self._ignore = [text.lower() for text in ignore]
        self._by_shape: _Memory[int] = _Memory()
        self._by_template: _Memory[str] = _Memory()
        self.model_runs = 0

    @property
    def manifest(self) -> Manifest:
        return self._model().manifest

    @cached_property
    def _runtime(self) -> tuple[WordPieces, Any]:
        """Loaded at the first use: an access log never needs it."""
        vocabulary = (self._model().folder / "vocabulary.txt").read_text(encoding="utf-8").split()
        return WordPieces(vocabulary), self._model().session()

    def score(self, template: str) -> float:
        pieces, session = self._runtime
        self.model_runs += 1
        # One at a time: int8 scales are chosen for each run, so a batch would let one line sway another's score.
        return float(session.run(None, {"tokens": np.array([pieces.of(template)], np.int64)})[0][0])

    def recall(self, program: str, message: str) -> Verdict | None:
        """The verdict on an earlier message of the same shape."""
        if self._ignore and self._is_ignored(program, message):
            return NO_WORDS
        return self._by_shape.get(_shape(program, message))

    def classify(self, program: str, message: str) -> Verdict:
        if self._ignore and self._is_ignored(program, message):
            return NO_WORDS
        shape = _shape(program, message)
        verdict = self._by_shape.get(shape)
        if verdict is None:
            # Floodline's own reports of a flood must not come back to it as symptoms.
            template = "" if program.startswith("floodline") else template_of(program, message)
            verdict = self._by_template.get(template) if template else NO_WORDS
            if verdict is None:
                score = self.score(template)
                is_symptom = score >= self.manifest.threshold and (score >= SURE or names_pressure(template))
                verdict = Verdict(template, score, is_symptom)
                self._by_template.put(template, verdict)
            self._by_shape.put(shape, verdict)
        return verdict

    def _is_ignored(self, program: str, message: str) -> bool:
        """Asked of each line and never remembered: the text may be just what a shape leaves out."""
        line = f"{program}: {message}".lower()
        return any(text in line for text in self._ignore)


def _shape(program: str, message: str) -> int:
    """Without the request that nginx appends."""
    if program == "nginx":
        message = without_nginx_context(message)
    return hash((program, shape_of(message)))
