"""From the text of a table of flows to columns of text, one for each field that it has, a few megabytes at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any, TextIO

import msgspec
import polars as pl

from floodline_agent.flows.stored.layouts import NAMES, Layout
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.unpacking import BrokenPacking

BROKEN = "row with broken syntax"
CHUNK = 8 << 20
"""Characters that are parsed at once. No record may be longer."""

_BETWEEN_RECORDS = re.compile(r"\}\s*(?:,|\]\s*\[)?\s*\{")
_AFTER_THE_LIST = re.compile(r"\}\s*\][^\]]*\}\s*$")
# Rows of empty cells, and what nfdump ends with. Zeek's comments begin with #.
_NO_RECORD = r"(?i)^[\W_]*$|^Summary|^No matching flows"
_SAMPLE = 1 << 16
_UNSET = ["", "-", "(empty)"]


def read_table(text: TextIO, layout: Layout, tally: InputTally) -> Iterator[pl.DataFrame]:
    """The columns are named as in NAMES. Rows that cannot be taken apart are counted, and left out."""
    for _ in range(layout.skip):
        text.readline(CHUNK)
    for chunk in _chunks(text, layout, tally):
        cells, broken = (_rows if layout.row else _csv if layout.separator else _json)(chunk, layout)
        tally.records += broken
        tally.skipped[BROKEN] += broken
        if cells.height:
            filled = {name for name in cells.columns if cells[name].null_count() < cells.height}
            sources = {role: [name for name in layout.columns(role) if name in filled] for role in NAMES}
            yield cells.select(
                pl.int_range(pl.len()).alias("row"),
                **{role: pl.coalesce(map(pl.selectors.by_name, names)) for role, names in sources.items() if names},
            )


def _chunks(text: TextIO, layout: Layout, tally: InputTally) -> Iterator[str]:
    """Whole lines, each a record."""
    rest = ""
    for number, (part, is_last) in enumerate(_parts(text, tally)):
        if layout.is_held and not number:
            part = part[part.find("{", part.find("{") + 1) :]
        if layout.is_document:
            part, rest = _BETWEEN_RECORDS.sub("}\n{", (rest + part.replace("\n", " ")).lstrip("[ ")), ""
        if is_last:
            part = _AFTER_THE_LIST.sub("}", part) if layout.is_held else part
            part = (part.rstrip("]` ") if layout.is_document else part) + "\n"
        whole, _, rest = (rest + part).rpartition("\n")
        if len(rest) > CHUNK:
            raise FloodlineError(f"{tally.path}: has a record of more than {CHUNK:,} characters")
        if whole.strip():
            yield whole


def _parts(text: TextIO, tally: InputTally) -> Iterator[tuple[str, bool]]:
    """Each says whether it is the last. They are read in small pieces, since damage takes the whole of one with it."""
    pieces: list[str] = []
    try:
        while piece := text.read(CHUNK >> 8):
            pieces.append(piece.replace("\xa0", " "))
            if len(pieces) == 1 << 8:
                yield "".join(pieces), False
                pieces = []
    except BrokenPacking as error:
        tally.saw_damage(error.packing)
    yield "".join(pieces), True


def _rows(chunk: str, layout: Layout) -> tuple[pl.DataFrame, int]:
    """Those among other text. One that does not fit is known by its start."""
    text = pl.Series([chunk])
    rows = text.str.extract_all(layout.row)[0]
    cells, _ = _csv(rows.str.join("\n").item(), layout)
    return cells, text.str.count_matches(layout.row.partition("(?: ")[0]).item() - len(rows)


def _csv(chunk: str, layout: Layout) -> tuple[pl.DataFrame, int]:
    # A cell past the last column shows a row whose cells have slipped.
    count, known = len(layout.names), {name for role in NAMES for name in layout.columns(role)}
    places = {name: layout.names.index(name) for name in known}
    header = layout.separator.join(map(str, range(count + 1))) + "\n"

    def parse(text: str) -> pl.DataFrame:
        wanted = [str(place) for place in sorted({0, *places.values(), count})]
        data = (header + text).encode()
        return pl.read_csv(
            data,
            separator=layout.separator,
            columns=wanted,
            null_values=_UNSET,
            infer_schema=False,
            truncate_ragged_lines=True,
        )

    cells = None
    with suppress(pl.exceptions.PolarsError):
        cells = parse(chunk)
    if cells is None or ('"' in chunk and cells.height < chunk.rstrip("\n").count("\n") + 1):
        # A quote that is never closed must not swallow the rows after it.
        cells = parse(chunk.replace('"', ""))
    if any(padding in chunk[:_SAMPLE] for padding in (f"{layout.separator} ", f" {layout.separator}", " \n")):
        cells = cells.select(pl.all().str.strip_chars().replace(_UNSET, None))
    first, destination = pl.col("0").fill_null(""), pl.col(str(places[layout.columns("dst")[0]]))
    is_blank = first.str.starts_with("#") | (destination.is_null() & first.str.contains(_NO_RECORD))
    is_summary = first.is_in(["flows", "FLOWS"])
    is_blank |= is_summary | is_summary.shift(fill_value=False)
    cells = cells.filter(~is_blank & destination.ne_missing(layout.columns("dst")[0]))
    whole = cells.filter(pl.col(str(count)).is_null())
    return pl.DataFrame({name: whole[str(place)] for name, place in places.items()}), cells.height - whole.height


def _json(chunk: str, layout: Layout) -> tuple[pl.DataFrame, int]:
    known = {name for role in NAMES for name in layout.columns(role)}
    schema, broken = _schema([name.split("/") for name in known]), 0
    try:
        cells = pl.read_ndjson(chunk.encode(), schema=schema, ignore_errors=True)
    except pl.exceptions.PolarsError:
        lines = [line for line in chunk.split("\n") if line.strip()]
        good = [line for line in map(_as_record, lines) if line]
        broken = len(lines) - len(good)
        cells = pl.read_ndjson(b"\n".join(good), schema=schema, ignore_errors=True) if good else pl.DataFrame()
    if cells.height:
        cells = cells.with_columns(
            reduce(lambda holder, key: holder.struct.field(key), keys, cells[first]).alias(name)
            for name in known
            for first, *keys in [name.split("/")]
        )
    return cells, broken


def _schema(paths: list[list[str]]) -> dict[str, Any]:
    """Text at the end of each path."""
    inner = {first: [rest for key, *rest in paths if key == first and rest] for first, *_ in paths}
    return {key: pl.Struct(_schema(rest)) if rest else pl.String for key, rest in inner.items()}


def _as_record(line: str) -> bytes | None:
    """Written anew, since two parsers never refuse quite the same lines."""
    try:
        return msgspec.json.encode(msgspec.json.decode(line.strip("\0\ufeff, \t"), type=dict))
    except (ValueError, RecursionError, msgspec.MsgspecError):
        return None
