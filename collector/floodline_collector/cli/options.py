"""Options that the collector's commands share."""

import math
import os
from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any

import click

from floodline_collector.model.search import Search, parse_kind, parse_level, parse_target, parse_vector
from floodline_collector.settings import CollectorSettings, read_settings
from floodline_collector.status.services import service_names
from floodline_collector.store import Store, open_store
from floodline_common.commands import TIME
from floodline_common.errors import FloodlineError

_NAMING_THE_USER = ("SUDO_USER", "LOGNAME", "USER")

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="FLOODLINE_CONFIG",
    help="The collector's TOML file.  [default: /etc/floodline/collector.toml, if it exists]",
)
internal_option = click.option(
    "--internal", is_flag=True, help="Put notes, linked incidents and the errors of scripts and routers in the HTML."
)
db_option = click.option(
    "--db",
    metavar="PATH",
    envvar="FLOODLINE_DB",
    help="A SQLite file or a postgresql:// URL, in place of the config's.",
)


def user_name() -> str:
    """Who is typing. Under sudo, that is not the user that the command runs as."""
    return next((os.environ[name] for name in _NAMING_THE_USER if os.environ.get(name)), f"uid {os.getuid()}")


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --config and --db, and passes `settings`."""

    @config_option
    @db_option
    @wraps(command)
    def run(config: Path | None, db: str | None, **options: Any) -> None:
        command(settings=read_settings(config, db), **options)

    return run


def _opening_store(create: bool) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @with_settings
        @wraps(command)
        def run(settings: CollectorSettings, **options: Any) -> None:
            if create and settings.db is None:
                settings.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(open_store(settings.database, create=create)) as store:
                command(settings=settings, store=store, **options)

        return run

    return decorate


with_store = _opening_store(create=False)
"""Adds --config and --db, and passes `settings` and `store`, which must exist."""

with_new_store = _opening_store(create=True)
"""The same, but makes the store if there is none."""


def with_search(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that pick incidents, and passes `search`. It stands below `with_store`."""

    @click.option("--since", type=TIME, help="A time, or an age such as 7d.")
    @click.option("--until", type=TIME, help="A time, or an age.")
    @click.option("--service", help="Only this service's.")
    @click.option("--address", type=parse_target, metavar="ADDRESS", help="On this address, prefix or host name.")
    @click.option("--vector", type=parse_vector, metavar="NAME", help="With this vector, such as syn-flood.")
    @click.option("--level", type=parse_level, metavar="LEVEL", help="This or worse: low, medium, high or critical.")
    @click.option("--kind", type=parse_kind, metavar="KIND", help="One of attack, overload and outage.")
    @click.option("--open", "only_open", is_flag=True, help="Only those that are still open.")
    @wraps(command)
    def run(
        settings: CollectorSettings, store: Store, since: float | None, until: float | None, **options: Any
    ) -> None:
        start, end = since or 0, math.inf if until is None else until
        if start > end:
            raise FloodlineError("--since is after --until")
        picked = (options.pop(name) for name in ("service", "address", "vector", "level", "kind", "only_open"))
        search = Search(start, end, *picked)
        service_names(settings, store, search.service)
        command(settings=settings, store=store, search=search, **options)

    return run
