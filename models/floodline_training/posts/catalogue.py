"""Example posts in many languages, written and labelled by a language model.

A file in catalogue/ has sections. `[outage]`, `[trouble]`, `[unclear]` and `[other]` hold one pattern a line.
`[<slot>]` lists what may stand for `<slot>`, where a blank line is a choice too. `{a|b}` is either. The slots
`<before>` and `<after>` go around all posts, so that anger and politeness say nothing about the kind.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from floodline_collector.social.detect.history import Kind
from floodline_collector.social.imports.labelled import Example

_FOLDER = Path(__file__).parent / "catalogue"
_CHOICE = re.compile(r"\{([^{}]*)\}")
_SLOT = re.compile(r"<\w+>")
_ENGLISH = "en"
_PER_PATTERN = {Kind.OTHER: 50, Kind.UNCLEAR: 90, Kind.TROUBLE: 50, Kind.OUTAGE: 50}
# The other languages have fewer patterns, with more choices in each.
_PER_FOREIGN_PATTERN = {Kind.OTHER: 110, Kind.UNCLEAR: 60, Kind.TROUBLE: 70, Kind.OUTAGE: 60}

Sections = dict[str, list[str]]


def catalogue() -> list[Example]:
    languages = _languages()
    chance, names = random.Random(0), {"<name>": languages[_ENGLISH]["<name>"]}
    return [example for name, sections in languages.items() for example in _examples(name, names | sections, chance)]


def english_examples(path: Path) -> list[Example]:
    """From a file outside the catalogue, which may use its English slots."""
    slots = {name: lines for name, lines in _languages()[_ENGLISH].items() if _SLOT.match(name)}
    return list(_examples(_ENGLISH, read_sections([path]) | slots, random.Random(0)))


def read_sections(paths: Iterable[Path]) -> Sections:
    sections: Sections = defaultdict(list)
    for path in paths:
        section = ""
        for line in path.read_text(encoding="utf-8").splitlines()[1:]:
            if line.startswith("["):
                section = line[1:-1]
            else:
                sections[section].append(line)
    return sections


def _languages() -> dict[str, Sections]:
    files = groupby(sorted(_FOLDER.glob("*.txt")), key=lambda path: path.stem.partition("-")[0])
    return {language: read_sections(paths) for language, paths in files}


def _examples(language: str, sections: Sections, chance: random.Random) -> Iterator[Example]:
    for kind in Kind:
        for pattern in sections[kind.name.lower()]:
            for _ in range((_PER_PATTERN if language == _ENGLISH else _PER_FOREIGN_PATTERN)[kind]):
                # "Since this morning" and "in Leeds" must not be what makes a report.
                parts = [pattern + " <now>" * ("<now>" not in pattern and chance.random() < 0.3)]
                # People rarely write one clean sentence: a report among other talk is still a report.
                while kind != Kind.UNCLEAR and chance.random() < 0.25:
                    parts.insert(chance.randint(0, len(parts)), chance.choice(sections["other"]))
                text = chance.choice([". ", ", ", " ", "! "]).join(parts)
                text = "<before> " * (chance.random() < 0.5) + text + chance.choice(["", "", " <after>", ". <after>"])
                yield Example(_mistype(expand(text, sections, chance), chance), kind, language)


def expand(pattern: str, sections: Sections, chance: random.Random) -> str:
    while _CHOICE.search(pattern) or _SLOT.search(pattern):
        pattern = _CHOICE.sub(lambda match: chance.choice(match[1].split("|")), pattern)
        pattern = _SLOT.sub(lambda match: chance.choice(sections[match[0]]), pattern)
    return " ".join(pattern.split())


def _mistype(text: str, chance: random.Random) -> str:
    if len(text) < 30 or chance.random() > 0.1:
        return text
    position = chance.randrange(len(text))
    return text[:position] + text[position] * chance.choice([0, 2]) + text[position + 1 :]
