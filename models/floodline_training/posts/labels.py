"""Labelled posts: the public streams with this project's labels, and an admin's own file.

labels/ holds ids alone. `outage`, `trouble` and `other` were labelled by a language model, which left out what it found
unclear. `background` was not read: it is a random draw from the posts that hold none of the usual words for trouble.
"""

import csv
import json
from pathlib import Path

from floodline_collector.social.files import read_posts
from floodline_collector.social.history import Kind
from floodline_collector.social.post import Post
from floodline_collector.social.records import TEXT_FIELDS, field_name, is_yes, to_record
from floodline_collector.social.rows import read_rows
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_training.posts.catalogue import Example

_FOLDER = Path(__file__).parent / "labels"
_LABEL_FIELDS = ("label", "report", "kind", "class")
_NO = frozenset({"other", "false", "0", "0.0", "no", "n", "f"})

LABELLED_STREAMS = tuple(sorted(path.stem for path in _FOLDER.glob("*.json")))


def read_stream(data: Path, stream: str) -> list[Post]:
    """A stream of the public data. The complaints have no times, and their ids are row numbers."""
    if stream != "complaints":
        return read_posts(InputTally(data / "posts" / f"{stream}.jsonl", "posts"))
    with (data / "posts" / "complaints.csv").open(encoding="utf-8", newline="") as file:
        return [Post(str(number), 0, row[1]) for number, row in enumerate(csv.reader(file), 1)]


def stream_labels(stream: str, *, background: bool = False) -> dict[str, Kind]:
    groups = json.loads((_FOLDER / f"{stream}.json").read_bytes())
    labels = {str(post): kind for kind in Kind for post in groups[kind.name.lower()]}
    return labels | {str(post): Kind.OTHER for post in groups.get("background", []) if background}


def public_examples(data: Path, stream: str, *, background: bool = True) -> list[Example]:
    labels = stream_labels(stream, background=background)
    return [Example(post.text, labels[post.id], stream) for post in read_stream(data, stream) if post.id in labels]


def own_examples(tally: InputTally) -> list[Example]:
    """JSON Lines or CSV with `text` and `label`: outage, trouble or other, or else yes or no for a report."""
    examples = []
    for row in read_rows(tally, (TEXT_FIELDS, _LABEL_FIELDS), "text and label"):
        tally.records += 1
        if row is None or not (text := to_record(row).text):
            tally.skipped["no text"] += 1
            continue
        fields = {field_name(name): value for name, value in row.items() if value is not None}
        label = next((str(fields[name]).strip().lower() for name in _LABEL_FIELDS if name in fields), "")
        if label:
            examples.append(Example(text, _kind(label, tally), str(tally.path), graded=label in ("outage", "trouble")))
        else:
            tally.skipped["no label"] += 1
    if not examples:
        raise FloodlineError(f"{tally.path}: no row has both text and label")
    return examples


def _kind(label: str, tally: InputTally) -> Kind:
    if label == "outage":
        return Kind.OUTAGE
    if label in ("trouble", "report") or is_yes(label):
        return Kind.TROUBLE
    if label in _NO:
        return Kind.OTHER
    raise FloodlineError(
        f"{tally.path}: row {tally.records} has the label {label[:40]!r}; use outage, trouble or other, or yes or no"
    )
