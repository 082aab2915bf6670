"""The rows of a JSON Lines, JSON or CSV file."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, filterfalse, islice
from typing import Any, TextIO

from floodline_collector.social.imports.fields import Columns
from floodline_collector.social.imports.records import unwrap
from floodline_common.errors import FloodlineError
from floodline_common.inputs import InputTally
from floodline_common.tables import HEAD_LINES, find_header, first_table
from floodline_common.unpacking import BrokenPacking, as_text, open_input, why_unreadable

# A line, or a JSON document that spans lines, is parsed whole. A file of lines may be far larger.
MAX_DOCUMENT = 128_000_000
# X's archive is JSON behind an assignment.
_ASSIGNMENT = re.compile(r"^window\.[\w.]+ *= *")
# What comes along with JSON from a chat or an editor.
_PASTED = re.compile("//|```")

Row = dict[str, Any] | None
"""None stands for a row that could not be read."""


def read_rows(tally: InputTally, fits: Callable[[list[str]], bool], columns: Columns) -> Iterator[Row]:
    """Every row that is not blank. A CSV header is the first line that `fits`, or else any that looks like one."""
    try:
        with open_input(tally.path, tally.progress) as file:
            if cause := why_unreadable(file.peek()):
                raise FloodlineError(f"{tally.path}: this is {cause}; posts are JSON or CSV")
            lines = _lines(tally, as_text(file, newline=""))
            head = list(islice(lines, HEAD_LINES))
            head[:1] = [_ASSIGNMENT.sub("", line) for line in head[:1]]
            if not "".join(head).strip():
                raise FloodlineError(f"{tally.path}: the file is empty")
            for row in _rows(tally, head, chain(head, lines), fits):
                yield from (item if isinstance(item, dict) else None for item in unwrap(row, columns))
    except OSError as error:
        raise FloodlineError(f"{tally.path}: {error.strerror}") from None
    except BrokenPacking as error:
        if not tally.records:
            raise FloodlineError(f"{tally.path}: {error}") from None
        tally.saw_damage(error.packing)


def _lines(tally: InputTally, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT), "")):
        if len(line) == MAX_DOCUMENT:
            raise FloodlineError(f"{tally.path}: line {number + 1} is longer than {MAX_DOCUMENT:,} characters")
        yield line


def _rows(
    tally: InputTally, head: list[str], lines: Iterator[str], fits: Callable[[list[str]], bool]
) -> Iterator[object]:
    first = next((line.strip() for line in head if line.strip() and not _PASTED.match(line)), "#")
    if first[0] in "[{" and not first.endswith(("}", "]")) and (first[0] == "[" or first.endswith(("{", "[", ","))):
        return _json_document(tally, filterfalse(_PASTED.match, lines))
    is_json = any(line.lstrip().startswith(("{", "[{", "[]")) for line in head)
    if first[0] not in "[{" and (header := find_header(head, fits) or (None if is_json else first_table(head))):
        return _csv(islice(lines, header.line + 1, None), header.names, header.separator)
    if is_json:
        return _json_lines(lines)
    raise FloodlineError(f"{tally.path}: neither JSON Lines nor CSV with a header")


def _json_lines(lines: Iterator[str]) -> Iterator[object]:
    decoder = json.JSONDecoder(strict=False)
    for line in lines:
        if line := line.strip().removeprefix("\ufeff").removesuffix(","):
            try:
                yield decoder.decode(line)
            except (ValueError, RecursionError):
                yield None


def _json_document(tally: InputTally, lines: Iterator[str]) -> Iterator[object]:
    """One JSON value over many lines, or several in a row, as jq prints them."""
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > MAX_DOCUMENT:
            raise FloodlineError(f"{tally.path}: JSON of over {MAX_DOCUMENT:,} characters; save it as JSON Lines")
    text, position, decoder = "".join(kept), 0, json.JSONDecoder(strict=False)
    visible = re.compile(r"\S")
    while start := visible.search(text, position):
        try:
            document, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            raise FloodlineError(f"{tally.path}: not valid JSON: {error}") from None
        yield document


def _csv(lines: Iterator[str], header: list[str], separator: str) -> Iterator[Row]:
    for cells in _cells(lines, separator):
        if cells is None:
            yield None
        elif any(cell.strip() for cell in cells) and cells != header:
            # Cells past the header mean a separator that was not quoted, so every column after it is wrong.
            yield None if any(cell.strip() for cell in cells[len(header) :]) else dict(zip(header, cells, strict=False))


def _cells(lines: Iterator[str], separator: str) -> Iterator[list[str] | None]:
    """Where quotes do not pair up, each line is a row: a post that opens a quote must not swallow those after it."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(taking(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        taken.clear()
        try:
            yield next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield from (_cells_of_line(line, separator) for line in taken)


def _cells_of_line(line: str, separator: str) -> list[str] | None:
    line = line.rstrip("\r\n")
    try:
        cells = next(csv.reader([line + "\n"], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return None
    quote_is_open = bool(cells) and cells[-1].endswith("\n")
    return line.split(separator) if quote_is_open else cells
