"""Reads an admin's own labelled posts."""

from dataclasses import dataclass

from floodline_collector.social.detect.history import Kind
from floodline_collector.social.imports.fields import TEXT, Columns
from floodline_collector.social.imports.records import is_yes, to_record
from floodline_collector.social.imports.rows import read_rows
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.tables import field_name

_LABEL_FIELDS = ("label", "report", "kind", "class")
_NO = frozenset({"false", "0", "0.0", "no", "n", "f", "falsch", "faux", "falso"})
_KINDS = {kind.name.lower(): kind for kind in Kind}


@dataclass(frozen=True)
class Example:
    text: str
    kind: Kind
    # The service or file that a real post is from, or the language of one that was written for training.
    source: str
    # False where the label is a plain yes or no.
    graded: bool = True


def read_labelled(tally: InputTally) -> list[Example]:
    """JSON Lines or CSV with `text` and `label`: outage, trouble, unclear or other, or yes or no for a complaint."""
    examples = []
    for row in read_rows(tally, _is_header, Columns()):
        tally.records += 1
        if row is None or not (text := to_record(row).text):
            tally.skipped["no text"] += 1
            continue
        fields = {field_name(name): value for name, value in row.items() if value is not None}
        label = next((str(fields[name]).strip().lower() for name in _LABEL_FIELDS if name in fields), "")
        if label:
            examples.append(Example(text, _kind(label, tally), str(tally.path), graded=label in _KINDS))
        else:
            tally.skipped["no label"] += 1
    if {example.kind >= Kind.TROUBLE for example in examples} != {True, False}:
        raise FloodlineError(f"{tally.path}: needs rows with text and label, both for reports and for other posts")
    return examples


def _is_header(names: list[str]) -> bool:
    return all(set(known).intersection(map(field_name, names)) for known in (TEXT, _LABEL_FIELDS))


def _kind(label: str, tally: InputTally) -> Kind:
    if label in _KINDS:
        return _KINDS[label]
    if label == "report" or is_yes(label):
        return Kind.TROUBLE
    if label in _NO:
        return Kind.OTHER
    raise FloodlineError(
        f"{tally.path}: row {tally.records} has the label {label[:40]!r}; use outage, trouble or other, or yes or no"
    )
