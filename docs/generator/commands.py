"""Commands and options, from their help."""

import inspect
from collections.abc import Iterator

import click

from floodline_agent.cli import main as floodline_agent
from floodline_collector.cli import main as floodline

from .markdown import as_code, document, one_line, table

# Nearly every command has these, so they are described once.
_SHARED = {
    "--config": "The TOML file, in place of the one in `/etc/floodline`.",
    "--db": "A SQLite file or a `postgresql://` URL, in place of the config's.",
    "--json": "Print JSON.",
}


def page() -> str:
    return document(
        "Commands",
        "Every command takes `--help`. A TIME is a date, a time such as `2027-01-31T03:00:00Z`, or an age such as `2h`."
        " A DURATION is such as `15m` or `7d`. Many commands share three options:",
        table(["Option", "Meaning"], [(f"`{name}`", meaning) for name, meaning in _SHARED.items()]),
        *_entries(click.Context(floodline, info_name="floodline")),
        *_entries(click.Context(floodline_agent, info_name="floodline-agent")),
    )


def _entries(context: click.Context) -> Iterator[str]:
    command = context.command
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (inner := command.get_command(context, name)) and not inner.hidden:
                yield from _entries(click.Context(inner, context, name))
        return
    yield f"## `{' '.join([context.command_path, *command.collect_usage_pieces(context)[1:]])}`"
    yield inspect.cleandoc(command.help or "")
    options = [option for option in command.params if isinstance(option, click.Option)]
    # One with help of its own, as `analyze --db` has, means something else.
    shared = [one.opts[0] for one in options if one.name == "config" or one.help in _SHARED.values()]
    records = [option.get_help_record(context) for option in options if option.opts[0] not in shared]
    rows = [(f"`{record[0]}`", one_line(record[1]).replace(f"<={2**63 - 1}", "")) for record in records if record]
    yield table(["Option", "Meaning"], rows)
    yield f"It takes {as_code(shared)}." if shared else ""
