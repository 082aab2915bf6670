"""The core of the log witness: records and their times in, evidence out. It does no I/O and reads no clock."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from floodline_agent.logs.parse.formats import Record
from floodline_agent.logs.parse.safe_text import safe_text
from floodline_agent.logs.parse.templates import template_of
from floodline_agent.logs.parse.timestamps import Times
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.symptoms.baseline import UsualSymptoms
from floodline_agent.logs.symptoms.classifier import LogClassifier, Verdict
from floodline_agent.logs.symptoms.persistence import SymptomRuns
from floodline_common.text import printable
from floodline_proto.v1.conditions_pb2 import Condition, Symptom

MAX_TEMPLATES = 16
"""Templates of symptoms that one second reports by name. The rest share one count."""

_MAX_EXAMPLE = 400
_FURTHER = "further templates"
_BOOT = ("Linux version ", "---<<BOOT>>---", "Copyright (c) 19", "Copyright (c) 20")


@dataclass(slots=True)
class _Lines:
    verdict: Verdict
    first: Record
    count: int = 0


@dataclass(slots=True)
class _Second:
    lines: int = 0
    shed: int = 0
    booted: bool = False
    # Most seconds have none of these, and a long file has millions of seconds.
    symptoms: dict[str, _Lines] | None = None
    readings: tuple[Symptom, ...] = ()


class LogWitness:
    """Counts records by host and second, in any order, until `drain` judges them."""

    def __init__(
        self, settings: LogSettings, classifier: LogClassifier, speaks_for: Callable[[str], Sequence[str]]
    ) -> None:
        self._classifier, self._speaks_for = classifier, speaks_for
        self._seconds: defaultdict[str, defaultdict[int, _Second]] = defaultdict(lambda: defaultdict(_Second))
        self._ignores = bool(settings.ignore)
        self.usual = UsualSymptoms()
        self._runs: defaultdict[str, SymptomRuns] = defaultdict(lambda: SymptomRuns(settings.lasting_after))

    def add(self, record: Record, time: float, host: str = "", may_classify: bool = True) -> Verdict | None:
        """Without `may_classify`, a message that is not remembered is only counted, as shed."""
        second = self._seconds[host][int(time)]
        second.lines += 1
        _, program, message, request = record
        if request:  # It is the requests witness's to judge.
            return None
        if message.startswith(_BOOT):
            second.booted = True
        verdict = (self._classifier.classify if may_classify else self._classifier.recall)(program, message)
        if verdict is None:
            second.shed += 1
        elif verdict.symptom:
            second.symptoms = _counted(second.symptoms or {}, verdict, record)
        return verdict

    def is_ordinary(self, record: Record) -> bool:
        """Whether it is known that every message of this one's shape needs only to be counted."""
        verdict = self._classifier.recall(record.program, record.message)
        if verdict is None or verdict.symptom or record.message.startswith(_BOOT):
            return False
        # An ignored message has no template, and may be ignored for just what its shape leaves out.
        return bool(verdict.template) or not self._ignores

    def add_ordinary(self, times: Times) -> None:
        """Such messages of this machine's."""
        if len(times):
            seconds = self._seconds[""]
            starts, counts = np.unique(times.astype(np.int64), return_counts=True)
            for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
                seconds[start].lines += count

    def add_readings(self, readings: Sequence[Symptom], time: float) -> None:
        """Symptoms from this machine's counters."""
        if readings:
            self._seconds[""][int(time)].readings += tuple(readings)

    def drain(self) -> Iterator[Condition]:
        """Evidence for each host and second that has been added to, each host's in order of time."""
        while self._seconds:
            host, seconds = self._seconds.popitem()
            speaks_for = self._speaks_for(host)
            for start in sorted(seconds):
                yield self._judge(host, start, seconds.pop(start), speaks_for)

    def _judge(self, host: str, start: int, second: _Second, speaks_for: Sequence[str]) -> Condition:
        evidence = Condition(
            start=start, end=start + 1, host=host, speaks_for=speaks_for, lines=second.lines, shed=second.shed
        )
        if second.booted:
            self._runs[host].booted(start)
        unusual = {
            template: lines
            for template, lines in (second.symptoms or {}).items()
            if not self.usual.add(host, template, start, lines.count)
        }
        harm = [*_described(unusual), *second.readings]
        if harm:
            since = self._runs[host].add(start, sum(lines.count for lines in unusual.values()))
            evidence.symptoms.extend(harm)
            if since is not None:
                evidence.lasting, evidence.lasting_since = True, since
        return evidence


def _counted(by_template: dict[str, _Lines], verdict: Verdict, record: Record) -> dict[str, _Lines]:
    if verdict.template not in by_template and len(by_template) >= MAX_TEMPLATES:
        verdict = verdict._replace(template=_FURTHER)
    if verdict.template not in by_template:
        by_template[verdict.template] = _Lines(verdict, record)
    by_template[verdict.template].count += 1
    return by_template


def _described(by_template: dict[str, _Lines]) -> list[Symptom]:
    symptoms = []
    for lines in sorted(by_template.values(), key=lambda lines: -lines.count):
        program, template, example = _safe_parts(lines.first.program, lines.first.message)
        template = _FURTHER if lines.verdict.template == _FURTHER else template
        symptoms.append(
            Symptom(program=program, template=template, example=example, count=lines.count, score=lines.verdict.score)
        )
    return symptoms


@lru_cache(256)
def _safe_parts(program: str, message: str) -> tuple[str, str, str]:
    """The classifier's own template holds any word of the line, so the one that leaves is made from the safe text."""
    program, message = safe_text(printable(program)), safe_text(printable(message), after=program)
    return program[:64], (template_of(program, message) or message)[:_MAX_EXAMPLE], message[:_MAX_EXAMPLE]
