"""The public streams, and this project's labels for them.

labels/ holds ids alone. `outage`, `trouble`, `unclear` and `other` were labelled by a language model.
`background` was not read: its posts hold none of the usual words for trouble, and were drawn at random or because
they misled a filter.
"""

import csv
import json
from pathlib import Path

from floodline_collector.model.post import Post
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.imports.files import read_posts
from floodline_collector.social.imports.labelled import Example
from floodline_common.inputs import InputTally

_FOLDER = Path(__file__).parent / "labels"

LABELLED_STREAMS = tuple(sorted(path.stem for path in _FOLDER.glob("*.json")))


def read_stream(data: Path, stream: str) -> list[Post]:
    """A stream of the public data. In the two that are no streams, a post has no time, and its id is its row."""
    folder = data / "posts"
    if stream == "complaints":
        with (folder / "complaints.csv").open(encoding="utf-8", newline="") as file:
            texts = [row[1] for row in csv.reader(file)]
    elif stream == "wang2017":
        rows = b"".join((folder / stream / name).read_bytes() for name in ("positive.txt", "negative.txt")).splitlines()
        texts = [row.decode(errors="replace").split("\t")[-1] for row in rows]
    else:
        return read_posts(InputTally(folder / f"{stream}.jsonl", "posts"))
    return [Post(str(number), 0, text) for number, text in enumerate(texts, 1)]


def stream_labels(stream: str, *, background: bool = False) -> dict[str, Kind]:
    groups = json.loads((_FOLDER / f"{stream}.json").read_bytes())
    labels = {str(post): kind for kind in Kind for post in groups[kind.name.lower()]}
    return labels | {str(post): Kind.OTHER for post in groups.get("background", []) if background}


def public_examples(data: Path, stream: str, *, background: bool = True) -> list[Example]:
    labels = stream_labels(stream, background=background)
    return [Example(post.text, labels[post.id], stream) for post in read_stream(data, stream) if post.id in labels]
