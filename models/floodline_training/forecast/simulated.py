"""Simulated streams of posts, in which hostility rises before attacks."""

import random
from dataclasses import dataclass

from floodline_collector.forecast.days import HISTORY_DAYS, LEAD_DAYS, digest
from floodline_training.forecast.examples import Example, daily_examples

_ATTACK_CHANCE = 0.06
_USUAL_HOSTILITY = 0.1
# The share of hostile posts, by the number of days until an attack.
_RISE = {4: 0.25, 3: 0.45, 2: 0.8, 1: 0.8}
# Anger that comes to nothing, so that no model can be perfect.
_FALSE_RISE_CHANCE = 0.01

_SUBJECTS = ("their app", "the new plan", "this company", "the website", "support", "the update", "their boss")
_NEUTRAL = ("changed on monday", "is in the news", "has a new logo", "opens at nine", "was on the radio")
_FRIENDLY = ("is great", "is lovely", "works perfectly", "made me happy", "is excellent", "deserves thanks")
_HOSTILE = ("is a disgrace", "is evil", "must suffer", "is a fraud", "will be punished", "makes me furious", "is awful")
_ENDINGS = ("", "today", "again", "if you ask me", "this week", "as usual")


@dataclass(frozen=True)
class SimulatedStream:
    texts: dict[int, list[str]]
    attacks: set[int]


def simulate(days: range, seed: int, *, planted: bool = True) -> SimulatedStream:
    """The number of posts and the date say nothing about attacks. Unless `planted`, neither do the words."""
    chance = random.Random(seed)
    attacks = {day for day in days[HISTORY_DAYS + LEAD_DAYS :] if chance.random() < _ATTACK_CHANCE}
    rises = {day for day in days if chance.random() < (_FALSE_RISE_CHANCE if planted else _ATTACK_CHANCE)}
    rises |= attacks if planted else set()

    def post(hostility: float) -> str:
        phrases = _HOSTILE if chance.random() < hostility else chance.choice((_NEUTRAL, _FRIENDLY))
        return f"{chance.choice(_SUBJECTS)} {chance.choice(phrases)} {chance.choice(_ENDINGS)}".strip()

    texts = {}
    for day in days:
        hostility = max((share for ahead, share in _RISE.items() if day + ahead in rises), default=_USUAL_HOSTILITY)
        texts[day] = [post(hostility) for _ in range(chance.randint(6, 12))]
    return SimulatedStream(texts, attacks)


def simulated_examples(days: range, seed: int, *, planted: bool = True) -> list[Example]:
    stream = simulate(days, seed, planted=planted)
    digests = {day: digest(texts) for day, texts in stream.texts.items()}
    return daily_examples("simulated", digests, stream.attacks, today=days.stop)
