"""The log witness's speed on ordinary logs, and its cost when every line is new.

python -m benchmarks.logs FILE... [--seconds 160]

The files are ordinary logs. The peer is the evaluation's keyword pattern, run on the same lines with Python's `re`.
"""

import os
import random
import string
import tempfile
import time
from pathlib import Path

import click

from benchmarks.processes import megabytes
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import EVERY_ADDRESS, read_records
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_agent.logs.watcher import LogWatcher
from floodline_agent.logs.witness import LogWitness
from floodline_common.inputs import InputTally
from floodline_training.logs.keywords import KEYWORDS

NEW_LINES_PER_SECOND = 2000
POLLS_PER_SECOND = 4


def read_once(paths: tuple[Path, ...], classifier: LogClassifier) -> tuple[int, float]:
    """Lines, and CPU seconds from the bytes on disk to evidence."""
    settings, began = LogSettings(), time.process_time()
    witness = LogWitness(settings, classifier, lambda host: EVERY_ADDRESS)
    for path in paths:
        for _, record, moment in read_records(InputTally(path, "logs"), settings, near=None):
            witness.add(record, moment or 0)
    lines = sum(evidence.lines for evidence in witness.drain())
    return lines, time.process_time() - began


def ordinary_logs(paths: tuple[Path, ...]) -> None:
    classifier = LogClassifier()
    lines, cold = read_once(paths, classifier)
    runs = classifier.model_runs
    warm = min(read_once(paths, classifier)[1] for _ in range(3))
    began = time.process_time()
    for path in paths:
        with path.open(errors="replace") as file:
            sum(bool(KEYWORDS.search(line)) for line in file)
    peer = time.process_time() - began
    print(f"{lines:,} lines, {runs:,} templates")
    print(
        f"first sight: {lines / cold:,.0f} lines a second, {1000 * (cold - warm) / max(runs, 1):.1f} ms a new template"
    )
    print(f"templates known: {lines / warm:,.0f} lines a second, {warm / peer:.2f} times a keyword search's CPU")


def every_line_new(seconds: int) -> None:
    """On a simulated clock, so CPU is given as a share of the simulated time."""
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=5)) for _ in range(5000)]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "new.log")).open("w") as file:
        settings = LogSettings(journal=False, kernel_counters=False, files=(str(log),))
        watcher, now = LogWatcher(settings, Path(folder), lambda: ["192.0.2.1"]), time.time()
        watcher.poll(now)
        for quarter in range(1, 5):
            cpu, lines, shed = 0.0, 0, 0
            for _ in range(seconds * POLLS_PER_SECOND // 4):
                for _ in range(NEW_LINES_PER_SECOND // POLLS_PER_SECOND):
                    print("app[1]:", *chance.choices(words, k=8), file=file)
                file.flush()
                now, began = now + 1 / POLLS_PER_SECOND, time.process_time()
                evidence = watcher.poll(now)
                cpu += time.process_time() - began
                lines, shed = lines + sum(one.lines for one in evidence), shed + sum(one.shed for one in evidence)
            print(
                f"every line new, to second {quarter * seconds // 4}: {cpu / (seconds / 4):.0%} of a core, "
                f"{megabytes(os.getpid()):.1f} MB, {lines:,} lines counted, {shed:,} shed"
            )
        watcher.close()


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seconds", default=160, show_default=True, type=click.IntRange(4), help="Simulated, of new lines.")
def main(files: tuple[Path, ...], seconds: int) -> None:
    every_line_new(seconds)
    ordinary_logs(files)


if __name__ == "__main__":
    main()
