"""Options for reading a file of posts."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from floodline_collector.social.imports.fields import Columns

date_order_option = click.option(
    "--day-first/--month-first", default=None, help="How to read a date such as 03/04/2027."
)


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --time-column and --text-column, and passes `columns`."""

    @click.option("--time-column", metavar="NAME", help="The column or key that holds a post's time.")
    @click.option("--text-column", metavar="NAME", help="The column or key that holds a post's text.")
    @wraps(command)
    def run(time_column: str | None, text_column: str | None, **options: Any) -> None:
        command(columns=Columns(time_column, text_column), **options)

    return run
