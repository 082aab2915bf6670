"""What the forecaster learns from, and how that is split."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from floodline_collector.forecast.days import LEAD_DAYS, History, history_before, lack_of_posts
from floodline_collector.model.outlook import Day, Words

Scores = NDArray[np.float64]


@dataclass(frozen=True)
class Example:
    service: str
    day: int
    history: History
    attacked: bool
    # Examples of one group are not independent, so intervals resample whole groups.
    group: str
    # How many real days this one stands for.
    weight: float = 1


@dataclass(frozen=True)
class Split:
    """`train` fits the weights; `development` stops the training, chooses and calibrates; `test` only judges."""

    train: list[Example]
    development: list[Example]
    test: list[Example]
    # Posts for the word embedding. None of them is in a history that only `test` has.
    corpus: list[Words]


def labels_of(examples: Sequence[Example]) -> NDArray[np.bool_]:
    return np.array([example.attacked for example in examples])


def weights_of(examples: Sequence[Example]) -> Scores:
    return np.array([example.weight for example in examples], np.float64)


def posts_in(examples: Sequence[Example]) -> list[Words]:
    days = {id(day): day for example in examples for day in example.history}
    return [words for day in days.values() for words in day.sample]


def daily_examples(
    service: str, days: dict[int, Day], attacks: Collection[int], *, today: int, unsure: Collection[int] = ()
) -> list[Example]:
    """An example for each past day on which the collector could have made a forecast, and whose outcome is known."""
    examples = []
    for day in sorted({posted + LEAD_DAYS + later for posted in days for later in range(7)}):
        history = history_before(days, day)
        if day < today and not lack_of_posts(history) and (day in attacks or day not in unsure):
            examples.append(Example(service, day, history, day in attacks, group=f"week {day // 7}"))
    return examples


def split_by_time(examples: Sequence[Example]) -> Split:
    """The first half of the attacks train, the next fifth develop, and the latest are held out."""
    attacks = sorted(example.day for example in examples if example.attacked)
    train_end, development_end = attacks[len(attacks) // 2 - 1], attacks[len(attacks) * 7 // 10 - 1]
    train = [example for example in examples if example.day <= train_end]
    development = [example for example in examples if train_end < example.day <= development_end]
    return Split(
        train, development, [example for example in examples if example.day > development_end], posts_in(train)
    )


def split_by_group(examples: Sequence[Example], corpus: Mapping[str, list[Words]], count: int) -> list[Split]:
    """Cross-validation: each group is held out once, and its posts stay out of the embedding as well."""
    groups = list(dict.fromkeys(example.group for example in examples))
    parts = [set(groups[fold::count]) for fold in range(count)]
    return [
        Split(
            [example for example in examples if example.group not in held_out | parts[fold - 1]],
            [example for example in examples if example.group in parts[fold - 1]],
            [example for example in examples if example.group in held_out],
            [words for group, posts in corpus.items() if group not in held_out for words in posts],
        )
        for fold, held_out in enumerate(parts)
    ]


def with_shuffled_labels(examples: Sequence[Example], seed: int) -> list[Example]:
    labels = np.random.default_rng(seed).permutation(labels_of(examples))
    return [replace(example, attacked=bool(label)) for example, label in zip(examples, labels, strict=True)]


def undersample(examples: Sequence[Example], quiet_per_attack: int | None, seed: int) -> NDArray[np.int64]:
    """The rows of every attack, and of so many quiet days for each. None keeps them all."""
    labels = labels_of(examples)
    quiet = np.random.default_rng(seed).permutation(np.flatnonzero(~labels))
    kept = quiet if quiet_per_attack is None else quiet[: quiet_per_attack * labels.sum()]
    return np.concatenate([np.flatnonzero(labels), kept])
