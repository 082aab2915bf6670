"""What `floodline analyze` takes for a simulated month of posts, and for ten times as many.

Each month has a promotion and an outage. The floor is the same command on a single post.
"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from floodline_collector.social.detect.history import Kind
from floodline_common.times import DAY, HOUR, format_time, parse_time
from floodline_training.posts.catalogue import catalogue

SIZES = (1, 10_000, 100_000)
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


def analyze(path: Path) -> tuple[float, float, float, int]:
    """Seconds on the clock and of CPU, the peak memory in MB, and the number of incidents."""
    began = time.monotonic()
    command = [str(Path(sys.executable).with_name("floodline")), "analyze", "--posts", str(path), "--json"]
    with path.with_suffix(".result").open("w+") as result:
        process = subprocess.Popen(command, stdout=result, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        result.seek(0)
        incidents = len(json.load(result)["incidents"])
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, incidents


def main() -> None:
    print("| posts | clock, s | CPU, s | peak memory, MB | incidents |\n| --- | --- | --- | --- | --- |")
    costs = []
    with TemporaryDirectory() as folder:
        for size in SIZES:
            write_month(path := Path(folder) / "posts.jsonl", size, random.Random(0))
            clock, cpu, memory, incidents = analyze(path)
            costs.append(cpu)
            print(f"| {size:,} | {clock:.1f} | {cpu:.1f} | {memory:.0f} | {incidents} |", flush=True)
    print(f"\nTen times the posts take {costs[-1] / costs[-2]:.1f} times the CPU.")


if __name__ == "__main__":
    main()
