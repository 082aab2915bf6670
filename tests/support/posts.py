"""Simulated streams of posts."""

import json
import random
from itertools import count

from floodline_collector.model.post import Post
from floodline_collector.social.detect.history import Kind
from floodline_common.times import DAY, HOUR, format_time, parse_time

START = parse_time("2026-03-02T00:00:00Z", 0)
TEXTS = {
    Kind.OTHER: ["love the new playlist", "how do I change my plan", "my bill is too high", "please add dark mode"],
    Kind.TROUBLE: ["I can't log in", "the app won't load", "keeps saying connection error", "it is not working"],
    Kind.OUTAGE: ["is the network down?", "no internet in Leeds", "servers are down again", "major outage right now"],
}
_numbers = count()


class KnownTexts:
    """A filter that is never wrong, for tests of the counting."""

    def kinds(self, texts):
        return [
            next((kind for kind, own in TEXTS.items() if any(t in text for t in own)), Kind.OTHER) for text in texts
        ]


def posts_of(kind, number, start, seconds, seed=0, **fields):
    """Each by another author, at random times."""
    chance = random.Random(f"{seed} {kind} {start}")
    made = []
    for _ in range(number):
        serial = next(_numbers)
        post = {"id": str(serial), "text": chance.choice(TEXTS[kind]), "author": f"user{serial}"} | fields
        made.append(Post(time=round(start + chance.uniform(0, seconds), 3), **post))
    return made


def ordinary(per_day, days, start=START, trouble=0.08, seed=0):
    total = round(per_day * days)
    shares = {Kind.OTHER: 1 - trouble, Kind.TROUBLE: trouble * 0.9, Kind.OUTAGE: trouble * 0.1}
    return [
        post for kind, share in shares.items() for post in posts_of(kind, round(total * share), start, days * DAY, seed)
    ]


def outage(reports, start, seconds=HOUR / 2):
    return posts_of(Kind.OUTAGE, reports // 2, start, seconds) + posts_of(Kind.TROUBLE, reports // 2, start, seconds)


def write_posts(path, posts):
    rows = ({"id": p.id, "created_at": format_time(p.time), "text": p.text, "author": p.author} for p in posts)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
