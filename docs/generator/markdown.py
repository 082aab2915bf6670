"""The parts of a page."""

from collections.abc import Iterable, Sequence


def document(title: str, *blocks: str) -> str:
    notice = "<!-- `make reference` writes this page from the code. Change it there. -->"
    return "\n\n".join([notice, f"# {title}", *filter(None, blocks)]) + "\n"


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Nothing, if there are no rows."""
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(heads)} |", "|" + " --- |" * len(heads), *lines]) if lines else ""


def as_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def one_line(text: str) -> str:
    return " ".join(text.split())
