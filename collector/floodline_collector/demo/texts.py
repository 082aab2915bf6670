"""The simulated hour's log lines, and posts with two weeks before them."""

import random
from pathlib import Path

from floodline_collector.demo import script
from floodline_collector.model.post import Post
from floodline_common.times import DAY, HOUR, format_time

_ORDINARY_LINES = (
    "systemd[1]: Started session-{n}.scope - Session {n} of User deploy.",
    "sshd[{n}]: Failed password for invalid user admin from 198.18.4.9 port {n} ssh2",
    "CRON[{n}]: (www-data) CMD (/srv/shop/bin/expire-baskets)",
    "shop[812]: order {n} paid by card",
    "postfix/smtp[{n}]: 4F2A91: to=<customer@example.com>, relay=mail.example.com[192.0.2.25]:25, status=sent (250 OK)",
)
_SYMPTOM_LINES = (
    "kernel: TCP: request_sock_TCP: Possible SYN flooding on port 443. Sending cookies.  Check SNMP counters.",
    "kernel: nf_conntrack: nf_conntrack: table full, dropping packet",
    "nginx[640]: [alert] 640#640: 768 worker_connections are not enough",
)
_GOODS = ("kettle", "boots", "lamp", "headphones", "tent", "jacket", "blender", "backpack", "desk", "scarf")
_CHATTER = (
    "my new {thing} from the shop arrived a day early",
    "does anyone know if the shop has the {thing} in green?",
    "thinking about getting a {thing} from the shop for my sister",
    "returned a {thing} to the shop, refund came the same week",
    "the shop sent the wrong size {thing}, swapping it tomorrow",
)
_PRAISE = (
    "half price {thing} in the shop flash sale, what a bargain",
    "flash sale at the shop! grabbed a {thing} with the discount code",
    "the shop giveaway is amazing, hope I win the {thing}",
    "prices are way down in the shop sale, finally got the {thing}",
)
_COMPLAINTS = (
    "is the shop down for anyone else? can't even open the {thing} page",
    "the shop site won't load, just times out when I try to order a {thing}",
    "checkout is not working at the shop, lost my {thing} order twice",
    "shop website is down again, I only wanted a {thing}",
    "can't log in to the shop, keeps saying connection error. So much for my {thing}",
)


def write_log(path: Path, start: int, chance: random.Random) -> None:
    with path.open("w") as file:
        for second in range(HOUR):
            messages = chance.choices(_ORDINARY_LINES, k=chance.randrange(2))
            messages += chance.choices(
                _SYMPTOM_LINES, k=chance.randrange(4, 12) if script.SUFFERING.holds(second) else 0
            )
            for message in messages:
                file.write(f"{format_time(start + second)} web1 {message.format(n=chance.randrange(1024, 65_536))}\n")


def make_posts(start: int, chance: random.Random) -> list[Post]:
    waves = (
        (_CHATTER, -14 * DAY, HOUR, 1400),
        (_PRAISE, script.PROMOTION.start, script.PROMOTION.end, 120),
        (_COMPLAINTS, script.COMPLAINTS.start, script.COMPLAINTS.end, 50),
    )
    made = sorted(
        (start + chance.uniform(first, last), chance.choice(texts).format(thing=chance.choice(_GOODS)))
        for texts, first, last, count in waves
        for _ in range(count)
    )
    return [Post(f"simulated-{n}", time, text, f"shopper-{n}") for n, (time, text) in enumerate(made)]
