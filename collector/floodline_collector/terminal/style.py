"""The console and the look that every view shares."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from floodline_collector.model.finding import Level, level_of
from floodline_common.text import printable

LEVEL_STYLES: dict[Level, str] = {
    "none": "green",
    "low": "cyan",
    "medium": "yellow",
    "high": "dark_orange",
    "critical": "bold red",
}
_PIPED_WIDTH = 160


def console() -> Console:
    """One that reads no markup, so that a stranger's text stays text."""
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(markup=False, highlight=False, emoji=False, width=width)


def table(*headings: str, right: tuple[str, ...] = ()) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        grid.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return grid


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def severity_label(severity: int) -> Text:
    level = level_of(severity)
    return Text(f"{level} {severity}", LEVEL_STYLES[level])


def forest_verdict(score: float | None, attack: bool | None) -> str:
    if attack is None:
        return "no data"
    return ("attack" if attack else "no") + ("" if score is None else f" ({score:.2f})")
