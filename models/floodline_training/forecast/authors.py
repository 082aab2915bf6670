"""Wang and Zhang's data: as they used it, and with its confounds removed."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

from floodline_collector.forecast.days import HISTORY_DAYS, digest, history_before, words_of
from floodline_collector.model.outlook import Day, Words, day_number
from floodline_common.errors import FloodlineError
from floodline_training.forecast.examples import Example, Split, posts_in, split_by_group

_TRAIN_TARGETS = 80
_DEVELOPMENT_TARGETS = 60
_FOLDS = 5
_MIN_POSTS = 3
# Words of the extracted names that do not say who the target is.
_VAGUE_WORDS = frozenset({"of", "the", "in", "new", "news", "bank", "network", "networks", "university", "police"})

Rows = list[tuple[int, str]]


@dataclass(frozen=True)
class Target:
    name: str
    attack: int
    # The rows of positive.txt and negative.txt, as (day, text).
    positive: Rows
    negative: Rows


@dataclass(frozen=True)
class AuthorsData:
    targets: list[Target]
    # The authors' choice and order of targets, and their days without an attack.
    order: list[int]
    quiet_days: list[int]


def read_authors_data(data: Path) -> AuthorsData:
    """From the authors' folder, or from a data folder that has it as posts/wang2017."""
    folder = data / "posts" / "wang2017" if (data / "posts").is_dir() else data
    positive, negative = _rows(folder / "positive.txt"), _rows(folder / "negative.txt")
    try:
        events = [line.split("\t") for line in _lines(folder / "target-event.txt")]
        targets = [
            Target(name, _day(day, "%Y%m%d"), positive[number], negative[number])
            for number, (name, day) in enumerate(events)
        ]
        order = [range(len(targets)).index(int(line)) for line in _lines(folder / "id-list.txt")]
        quiet_days = [_day(line, "%Y-%m-%d") for line in _lines(folder / "random-date.txt")]
    except ValueError as error:
        raise FloodlineError(f"{folder}: not Wang and Zhang's lists of targets and days: {error}") from None
    if len(order) <= _TRAIN_TARGETS + _DEVELOPMENT_TARGETS or len(quiet_days) < 30:
        raise FloodlineError(f"{folder}: id-list.txt or random-date.txt is cut short")
    return AuthorsData(targets, order, quiet_days)


def as_published(data: AuthorsData) -> Split:
    """The authors' split and quiet days, with every confound left in."""

    def examples(numbers: list[int], quiet_days: list[int]) -> list[Example]:
        found = []
        for target in (data.targets[number] for number in numbers):
            # Rows from the attack's own day and later are part of the published positives.
            before = _days([(min(day, target.attack - 1), text) for day, text in target.positive])
            found.append(
                Example(target.name, target.attack, history_before(before, target.attack, 1), True, target.name)
            )
            days = _days(target.negative)
            found += [Example(target.name, day, history_before(days, day, 1), False, target.name) for day in quiet_days]
        return found

    held_out = _TRAIN_TARGETS + _DEVELOPMENT_TARGETS
    train = examples(data.order[:_TRAIN_TARGETS], data.quiet_days[20:30])
    development = examples(data.order[_TRAIN_TARGETS:held_out], data.quiet_days[10:20])
    return Split(train, development, examples(data.order[held_out:], data.quiet_days[10:20]), posts_in(train))


def without_confounds(data: AuthorsData, *, lead: int = 1, real_rarity: bool = False) -> list[Split]:
    """Folds in which attacked and quiet days come from one search, over one period, before the target's attack.

    That search is negative.txt. positive.txt is a second search, for the attacks alone, so its rows betray the label.
    """
    groups = _groups(data.targets)
    corpus: dict[str, list[Words]] = defaultdict(list)
    examples: list[Example] = []
    for target, group in zip(data.targets, groups, strict=True):
        rows = [(day, text) for day, text in dict.fromkeys(target.negative) if "latest tweets" not in text.lower()]
        corpus[group] += [words_of(text) for _, text in rows]
        days = _days([(day, text) for day, text in rows if day < target.attack])
        attacked_before = {other.attack for other in data.targets if other.name == target.name} - {target.attack}
        candidates = [
            Example(target.name, day, history_before(days, day, lead), day == target.attack, group)
            for day in range(min(days, default=target.attack) + 1, target.attack + 1)
            if day not in attacked_before
        ]
        usable = [one for one in candidates if sum(day.posts for day in one.history) >= _MIN_POSTS]
        if len(usable) > 1 and usable[-1].attacked:
            examples += usable
    if len({example.group for example in examples}) < _FOLDS:
        raise FloodlineError(f"negative.txt has posts before the attack for fewer than {_FOLDS} targets")
    if real_rarity:
        attacks = sum(example.attacked for example in examples)
        weight = attacks * (1 / _rarity(data.targets) - 1) / (len(examples) - attacks)
        examples = [one if one.attacked else replace(one, weight=weight) for one in examples]
    return split_by_group(examples, corpus, _FOLDS)


def _rarity(targets: list[Target]) -> float:
    """Attacks for each name and day that the list of events covers. The examples hold far more, by design."""
    attacks = [target.attack for target in targets]
    return len(attacks) / len({target.name for target in targets}) / (max(attacks) - min(attacks) + HISTORY_DAYS)


def _groups(targets: list[Target]) -> list[str]:
    """Targets whose names share a word, such as "sony" and "sony pictures", are one group."""
    words = [set(target.name.split()) - _VAGUE_WORDS or {target.name} for target in targets]
    _, groups = connected_components(np.array([[bool(one & other) for other in words] for one in words]))
    return [str(group) for group in groups]


def _days(rows: Rows) -> dict[int, Day]:
    texts = defaultdict(list)
    for day, text in rows:
        texts[day].append(text)
    return {day: digest(posts) for day, posts in texts.items()}


def _rows(path: Path) -> dict[int, Rows]:
    rows = defaultdict(list)
    for line in _lines(path):
        try:
            number, day, text = line.split("\t", 2)
            rows[int(number)].append((_day(day, "%b %d, %Y"), text))
        except ValueError:
            continue  # The published data has a row with no date.
    if not rows:
        raise FloodlineError(f"{path}: no row has a target's number, a date and a text")
    return rows


def _lines(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig", errors="replace").split("\n") if line.strip()]


def _day(text: str, layout: str) -> int:
    return day_number(datetime.strptime(text, layout).replace(tzinfo=UTC).timestamp())
