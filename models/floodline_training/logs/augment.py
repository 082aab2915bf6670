"""Draws the training examples of one epoch, each dressed as another program might have logged it."""

import random
from collections import Counter
from typing import NamedTuple

from floodline_agent.logs.parse.templates import MAX_WORDS, template_of
from floodline_training.logs.composed import compose
from floodline_training.logs.corpus import Corpus, Example

_HEADERS = [
    "error", "warning", "warn", "info", "notice", "crit", "alert", "fatal", "err", "e", "w", "# error", "# warn #",
    "main", "level error msg", "level warning msg", "level info msg", "host", "pid # tid #", "daemon warn", "critical",
    "kern warning kernel", "thread #", "#", "server #", "worker #", "stderr", "message repeated # times", "exception",
    "caused by", "failed", "server c #", "app web #", "debug", "kernel", "router #", "panic",
]  # fmt: skip
_TRAILERS = [
    "#", "client #", "pid #", "count #", "code #", "src # dst #", "line #", "errno #", "id #", "retrying", "server #",
    "zone name trust interface name #", "occurred # times", "module server", "proto tcp port #", "in # on line #",
]  # fmt: skip
_ENDINGS = ["has ceased", "has ended", "cleared", "has returned to normal", "is over", "stopped", "resolved"]
_ATTACK_WORDS = {"flood", "flooding", "storm", "ddos"}
# An opening with one of these would change the meaning of what follows.
_TURNING_WORDS = {"stop", "exited", "leaving", "clear", "cleared", "setting", "stats", "statistics", "enabling", "said"}
_COMPOSED, _RECOVERIES, _EVERYDAY = 500, 30, 1200
# An example that the model already gets right is drawn this seldom, which leaves the time for those it does not.
_EASY_SHARE, _EASY_ERROR = 0.4, 0.06


class Draw(NamedTuple):
    text: str
    source: Example


class Sampler:
    def __init__(self, corpus: Corpus, seed: int) -> None:
        self._corpus = corpus
        self._chance = random.Random(seed)
        parts = (example.template.partition(" : ") for example in corpus.labelled + corpus.everyday)
        self._programs = sorted({name for name, found, _ in parts if found and len(name.split()) <= 2})
        # Words that say nothing of load stand in for the names of hosts, zones and modules.
        telling = {word for example in corpus.labelled for word in example.template.split()}
        self._names = sorted({word for example in corpus.everyday for word in example.template.split()} - telling)
        symptoms = [example for example in corpus.labelled if example.symptom]
        self._attacks = [one for one in symptoms if _ATTACK_WORDS & set(one.template.split()[-8:])]
        # Everyday lines that share words with symptoms teach the most, so they come round more often.
        in_symptoms = Counter(word for example in symptoms for word in set(example.template.split()))
        in_everyday = Counter(word for example in corpus.everyday for word in set(example.template.split()))
        alarming = {word for word, count in in_symptoms.items() if count >= max(3, in_everyday[word] / 2)}
        self._everyday = corpus.everyday + 2 * [one for one in corpus.everyday if alarming & set(one.template.split())]
        # Ordinary lines' first words go before made-up lines of both labels, so that an opening alone never decides.
        openings = (one.template.split()[: self._chance.randint(2, 7)] for one in corpus.labelled if not one.symptom)
        self._openings = [" ".join(words) for words in openings if not _TURNING_WORDS & set(words)]
        self._unseen: list[Example] = []
        self._errors: dict[Example, float] = {}

    def learnt(self, example: Example, error: float) -> None:
        """How far the model's score was from the label."""
        self._errors[example] = max(error, self._errors.get(example, 0) / 2)

    def epoch(self) -> list[Draw]:
        chance = self._chance
        examples = [
            example
            for example in self._corpus.labelled
            if self._errors.get(example, 1) > _EASY_ERROR or chance.random() < _EASY_SHARE
        ]
        examples += [example for example, error in self._errors.items() if error > 0.3]
        for symptom in [True, True, True, False, False] * (_COMPOSED // 5):
            opening = chance.choice(self._openings) if chance.random() < 0.5 else ""
            examples.append(Example("", f"{opening} {template_of('', compose(symptom, chance))}".strip(), symptom))
        for attack in chance.sample(self._attacks, _RECOVERIES):
            examples.append(Example("", f"{attack.template} {chance.choice(_ENDINGS)}", False))
        for _ in range(_EVERYDAY):
            self._unseen = self._unseen or chance.sample(self._everyday, len(self._everyday))
            examples.append(self._unseen.pop())
        return [Draw(self._dressed(one.template), one) for one in examples if one not in self._corpus.held_out]

    def _dressed(self, template: str) -> str:
        chance = self._chance
        name, found, message = template.partition(" : ")
        if found and len(name.split()) <= 2 and len(message.split()) >= 4 and chance.random() < 0.45:
            template = message
        words = [word for word in template.split() if word != "#" or chance.random() > 0.15]
        if chance.random() < 0.2:
            words.insert(chance.randrange(len(words) + 1), chance.choice(self._names))
        for share, choices in ((0.25, _HEADERS), (0.2, self._names), (0.25, self._programs)):
            if chance.random() < share:
                words.insert(0, chance.choice(choices))
        if chance.random() < 0.04:
            words[:0] = [*chance.choices(_HEADERS, k=2), *chance.choices(self._names, k=4)]
        for share, choices in ((0.15, _TRAILERS), (0.08, self._names)):
            if chance.random() < share:
                words.append(chance.choice(choices))
        return " ".join(" ".join(words).split()[:MAX_WORDS])
