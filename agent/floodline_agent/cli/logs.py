"""`floodline-agent logs`."""

import json
import sys
from pathlib import Path

import click

from floodline_common.commands import say
from floodline_common.inputs import STDIN, InputTally
from floodline_common.text import count_of, printable
from floodline_common.times import format_time


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each line.")
@click.option("--symptoms", is_flag=True, help="Print only the lines that are symptoms.")
@click.option("--timezone", metavar="ZONE", help="For timestamps with no zone, such as Europe/Oslo or +02:00.")
@click.option("--year", type=int, help="For timestamps with no year.")
@click.option("--models", type=click.Path(path_type=Path), help="A folder of models to use before the shipped ones.")
def logs(
    file: Path, as_json: bool, symptoms: bool, timezone: str | None, year: int | None, models: Path | None
) -> None:
    """Show what the classifier makes of each line of FILE, which may be gzipped, or - for standard input."""
    from floodline_agent.logs.settings import LogSettings
    from floodline_agent.logs.sources.offline import read_records
    from floodline_agent.logs.symptoms.classifier import LogClassifier
    from floodline_common.settings import checked

    settings = checked(LogSettings, {"timezone": timezone, "year": year}, "logs")
    classifier = LogClassifier(models)
    tally = InputTally(STDIN if str(file) == "-" else file, "logs")
    found = 0
    for number, record, moment in read_records(tally, settings, near=None):
        template, score, symptom = classifier.classify(record.program, record.message)
        found += symptom
        if symptoms and not symptom:
            continue
        time = None if moment is None else format_time(moment)
        if as_json:
            row = {"line": number, "time": time, "program": record.program or None, "score": round(score, 4)}
            sys.stdout.write(json.dumps(row | {"symptom": symptom, "template": template}) + "\n")
        else:
            text = record.message if record.status is None else f"(request, status {record.status})"
            text = printable(f"{record.program}: {text}" if record.program else text)
            mark = click.style("SYMPTOM", fg="red") if symptom else " " * 7
            click.echo(f"{number:>6} {score:.2f} {mark} {time or '-':<20} {text}")
    for note in tally.notes:
        say(f"{file}: {note}")
    say(f"{count_of(found, 'symptom')} in {count_of(tally.records, 'line')}")
