"""The labelled templates that the log classifier learns from, and those that are held out to judge it."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ValidationError

from floodline_agent.logs.parse.formats import parse_line
from floodline_agent.logs.parse.templates import template_of
from floodline_common.errors import FloodlineError

CATALOGUE = Path(__file__).parent / "catalogue"

FOLDS = 4

# All the logs of each of these machines.
HELD_OUT_LOGS = ("ceph_", "FreeBSD", "Ubuntu16", "ubuntu16", "RancherOS", "napalm_netiron", "openvpn")
# The symptoms in the whole logs and the lab's: sshd and nginx turning connections away.
_REAL_SYMPTOMS = ("beginning max startups", "past max startups", "worker connections are not enough")
# Two templates that share this much of their words are taken for one kind.
_SAME_KIND = 0.75
# A flooded nginx repeats a few messages without end.
_LAB_LINES = 2000


@dataclass(frozen=True)
class Example:
    line: str
    template: str
    symptom: bool
    kind: str = ""


def template_of_line(line: str) -> str:
    record = parse_line(line)
    return template_of(record.program, record.message)


def fold_of(kind: str) -> int:
    return hashlib.sha256(kind.encode()).digest()[0] % FOLDS


def posted_lines(data: Path) -> list[Example]:
    path = data / "logs" / "lines.jsonl"
    if not path.is_file():
        raise FloodlineError(f"{path}: no such file; --data names the folder that holds logs/")
    return labelled_lines(path)


class _Labelled(BaseModel):
    line: str
    kind: str
    label: Annotated[Literal["flood", "overload", "ordinary"], BeforeValidator(lambda text: str(text).strip().lower())]


def labelled_lines(path: Path) -> list[Example]:
    examples = []
    for number, text in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").split("\n"), 1):
        if text.strip():
            try:
                row = _Labelled.model_validate_json(text)
            except ValidationError:
                raise FloodlineError(
                    f"{path}, line {number}: not a JSON object with line, kind and label (flood, overload or ordinary)"
                ) from None
            examples.append(Example(row.line, template_of_line(row.line), row.label != "ordinary", row.kind))
    if not examples:
        raise FloodlineError(f"{path}: the file is empty")
    return examples


def catalogue() -> Iterator[Example]:
    for path in sorted(CATALOGUE.glob("*.txt")):
        for entry in path.read_text(encoding="utf-8").splitlines():
            if entry and not entry.startswith("# "):
                kind, line = entry[1:].split(" ", 1) if entry[0] == "@" else ("", entry)
                yield Example(line, template_of_line(line), not path.name.startswith("ordinary"), kind)


def whole_logs(data: Path, held_out: bool) -> list[Path]:
    paths = sorted((data / "logs" / "ordinary").glob("*/*"))
    return [path for path in paths if path.name.startswith(HELD_OUT_LOGS) == held_out]


def log_examples(paths: Iterable[Path], most: int | None = None) -> Iterator[Example]:
    for path in paths:
        for line in path.read_text(encoding="utf-8", errors="replace").split("\n")[:most]:
            if line.strip():
                template = template_of_line(line)
                yield Example(line, template, any(words in template for words in _REAL_SYMPTOMS))


class Wordings:
    """Holds any example that shares most of its words with one of these."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._word_sets = {_word_set(example.template) for example in examples} - {frozenset()}

    def __contains__(self, example: Example) -> bool:
        words = _word_set(example.template)
        return any(len(words & other) >= _SAME_KIND * len(words | other) for other in self._word_sets)


class HeldOutKinds:
    """Recognises the kinds that are left out, by name or, where an example has none, by their words."""

    def __init__(self, posted: Iterable[Example], folds: Collection[int]) -> None:
        self.folds = sorted(set(folds))
        self.examples = [example for example in posted if fold_of(example.kind) in folds]
        self._names = {example.kind for example in self.examples}
        self._wordings = Wordings(self.examples)

    def __contains__(self, example: Example) -> bool:
        return example.kind in self._names if example.kind else example in self._wordings


def _word_set(template: str) -> frozenset[str]:
    return frozenset(word for word in template.split() if word.isalpha())


@dataclass(frozen=True)
class Corpus:
    # Posted lines, the catalogue and the lab's lines.
    labelled: list[Example]
    # One example of each template in the whole logs.
    everyday: list[Example]
    held_out: HeldOutKinds


def training_corpus(data: Path, left_out_folds: Collection[int], lab_logs: Iterable[Path] = ()) -> Corpus:
    posted = posted_lines(data)
    held_out = HeldOutKinds(posted, left_out_folds)

    def usable(examples: Iterable[Example]) -> list[Example]:
        distinct = {example.template: example for example in examples if example.template}
        return [example for example in distinct.values() if example not in held_out]

    # Many posted lines are near copies; two of a kind are enough.
    seen: Counter[str] = Counter()
    labelled = usable(chain(catalogue(), log_examples(lab_logs, _LAB_LINES)))
    for example in usable(posted):
        seen[example.kind] += 1
        if seen[example.kind] <= 2:
            labelled.append(example)
    return Corpus(labelled, usable(log_examples(whole_logs(data, held_out=False))), held_out)
