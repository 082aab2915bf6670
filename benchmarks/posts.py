"""What `floodline analyze` takes for a simulated month of posts, with a promotion and an outage."""

import json
import random
from pathlib import Path

from benchmarks.processes import FLOODLINE, run
from benchmarks.released import each_version
from benchmarks.results import Results, Row
from floodline_collector.social.detect.history import Kind
from floodline_common.times import DAY, HOUR, format_time, parse_time
from floodline_training.posts.catalogue import catalogue

SIZES = (10_000, 100_000)
PEER = ""
PROGRAMS = ("time",)
ONCE = True
ROWS = [
    *(Row(f"analyze {size:,} posts: CPU", "s", f"posts {size}", released_ratio_limit=0.2) for size in SIZES),
    *(Row(f"analyze {size:,} posts: peak memory", "MB", f"posts memory {size}") for size in SIZES),
]
START = parse_time("2026-03-01", 0)
# Words of a long tail, as real posts have, so that the topic models meet a vocabulary of a real size.
RARE_WORDS = 20_000


def write_month(path: Path, size: int, chance: random.Random) -> None:
    english = [example for example in catalogue() if example.source == "en"]
    others = [example.text for example in english if example.kind == Kind.OTHER]
    complaints = [example.text for example in english if example.kind >= Kind.TROUBLE]
    # The share of all posts, their texts, and when they start and how long they last.
    parts = [
        (0.85, others, 0, 30 * DAY),
        (0.07, complaints, 0, 30 * DAY),
        (0.06, others, 12 * DAY, 3 * HOUR),
        (0.02, complaints, 20 * DAY, 2 * HOUR),
    ]
    with path.open("w") as file:
        for _, texts, start, length in chance.choices(parts, [part[0] for part in parts], k=size):
            tail = " ".join(f"w{int(RARE_WORDS ** chance.random())}" for _ in range(5))
            row = {
                "created_at": format_time(START + start + chance.uniform(0, length)),
                "text": f"{chance.choice(texts)} {tail}",
                "author": str(chance.randrange(size)),
            }
            file.write(json.dumps(row) + "\n")


def measure(results: Results, scratch: Path) -> None:
    posts, output = scratch / "posts.jsonl", scratch / "found.json"
    for size in SIZES:
        write_month(posts, size, random.Random(1))
        for named in each_version():
            cost = run(output, FLOODLINE, "analyze", "--json", "--posts", posts)
            if [incident["start"][:10] for incident in json.loads(output.read_text())["incidents"]] != ["2026-03-21"]:
                raise RuntimeError(f"analyze did not find the one outage among {named(f'{size} posts')}")
            results.add(named(f"posts {size}"), cost.cpu_seconds)
            results.add(named(f"posts memory {size}"), cost.peak_megabytes)
