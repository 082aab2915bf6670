"""Tables: finding the header of one that a program or a spreadsheet wrote, and writing one."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from floodline_common.text import printable

HEAD_LINES = 30
"""A header may stand below so many lines of titles and comments."""
SEPARATORS = ",;\t|"
# X's archive is JSON behind an assignment. What was pasted may begin with a comment or a fence.
_JSON_START = re.compile(r"(?:\s*(?:#|//|```).*\n){0,9}\s*(?:window\.[\w.]+ *= *)?(?:\[\s*)?\{")
_JSON_KEY = re.compile(r'[{,]\s*"([^"\\]{1,100})"\s*:')
_CLOCK = re.compile(r"\d:\d\d|\d{10}")
_DATA = re.compile(r"\d[-/.:]\d|\d{5}")


class Header(NamedTuple):
    line: int
    names: list[str]
    separator: str


@lru_cache(maxsize=1024)
def field_name(name: str) -> str:
    """'Created At (UTC)' is 'createdat'."""
    return re.sub(r"\([^()]*\)|[\W_]", "", name[:100]).lower()


def split_cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([re.sub("[\r\n]", "", line[:20_000])], delimiter=separator, skipinitialspace=True), [])


def find_header(lines: Iterable[str], fits: Callable[[list[str]], bool], separators: str = SEPARATORS) -> Header | None:
    """The first line whose cells fit, under any of the separators."""
    for index, line in zip(range(HEAD_LINES), lines, strict=False):
        if not line.lstrip().startswith("{"):
            splits = [Header(index, split_cells(line, separator), separator) for separator in separators]
            if fitting := [split for split in splits if len(split.names) > 1 and fits(split.names)]:
                # Names may have spaces in them.
                return max(fitting, key=lambda split: (split.separator != " ", len(split.names)))
    return None


def json_keys(text: str) -> list[str]:
    """Those at any depth of JSON that may be cut off. Empty for other text."""
    return list(dict.fromkeys(_JSON_KEY.findall(text))) if _JSON_START.match(text) else []


def first_table(lines: list[str]) -> Header | None:
    """The first line of several names, with as many cells in the line after it."""
    for index, (line, below) in enumerate(pairwise(lines[:HEAD_LINES])):
        for separator in SEPARATORS:
            names = split_cells(line, separator)
            is_header = len(names) > 1 and not any(len(name) > 60 or _DATA.search(name) for name in names)
            if is_header and any(names) and len(split_cells(below, separator)) == len(names):
                return Header(index, names, separator)
        if _CLOCK.search(line) and _CLOCK.search(below):
            break
    return None


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """For a spreadsheet, in which a stranger's text stays text."""
    text = io.StringIO()
    # Quoted throughout, so that a spreadsheet that splits on semicolons finds no new cell inside one.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if not isinstance(value, str | list):
        return value
    text = printable(value if isinstance(value, str) else " ".join(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
