"""What the three programs' command lines share."""

import io
import json
import logging
import re
import sys
import time
from collections.abc import Callable, Mapping
from importlib import import_module
from ipaddress import ip_network
from typing import Any

import click

from floodline_common import VERSION
from floodline_common.errors import FloodlineError
from floodline_common.text import parse_bit_rate, printable
from floodline_common.times import parse_duration, parse_time

_PASSWORD = re.compile(r"(://[^:/\s]*:)\S*(?=@)|(password=)\S+")


class Program(click.Group):
    """Imports a command only when it runs, so that `--help` is quick, and turns errors into one line.

    A key of `summaries` is the command's module in `package`, with dashes for underscores. Its last part names both
    the command and the module's attribute that holds it.
    """

    def __init__(self, name: str, package: str, summary: str, summaries: Mapping[str, str], extra: str) -> None:
        super().__init__(name, help=summary, context_settings={"help_option_names": ["-h", "--help"]})
        click.version_option(VERSION)(self)
        self._summaries = {path.rpartition(".")[2]: text for path, text in summaries.items()}
        self._modules = {path.rpartition(".")[2]: f"{package}.{path.replace('-', '_')}" for path in summaries}
        self._extra = extra

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._summaries:
            return None
        command: click.Command = getattr(import_module(self._modules[cmd_name]), cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self._summaries.items()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise _without_usage(error) from None

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A terminal that is not UTF-8 has no chart's blocks, nor most of what strangers write.
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise _without_usage(error) from None
        except FloodlineError as error:
            raise click.ClickException(printable(str(error))) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(printable(cause)) from None
        except ModuleNotFoundError as error:
            if (error.name or "").startswith("floodline"):
                raise
            extra = "postgres" if error.name in ("psycopg", "psycopg_pool") else self._extra
            raise click.ClickException(
                f"{error.name} is missing: run pip install '.[{extra}]' in Floodline's source folder"
            ) from None


def _without_usage(error: click.UsageError) -> click.UsageError:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return error
    # A database URL in the wrong place would be quoted back, password and all.
    return click.UsageError(printable(_PASSWORD.sub(r"\1\2***", error.format_message())))


def _parsed_by(name: str, parse: Callable[[str], object]) -> Any:
    kind = click.types.convert_type(parse)
    kind.name = name
    return kind


BIT_RATE = _parsed_by("rate", parse_bit_rate)
DURATION = _parsed_by("duration", parse_duration)
TIME = _parsed_by("time", lambda text: parse_time(text, time.time()))
NETWORK = _parsed_by("cidr", lambda text: ip_network(text.strip(), strict=False))

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))


def say(message: str) -> None:
    """A message for the person at the terminal. Standard output is kept for data."""
    click.echo(printable(message), err=True)


def log_to_stderr() -> None:
    """Logging for the long-running commands. The journal adds the time."""
    logging.basicConfig(stream=sys.stderr, level=logging.WARNING, format="%(levelname)s %(message)s")
    for package in ("floodline_agent", "floodline_collector", "floodline_training"):
        logging.getLogger(package).setLevel(logging.INFO)
