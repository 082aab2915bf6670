"""Prints, as a pickle, all that a store holds and that the commands show of it: `read_store.py LOCATION NOW`.

It runs on the first release and on today's code alike.
"""

import json
import pickle
import sys

from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.store import TABLES, open_store
from floodline_common.times import format_time

location, now = sys.argv[1], int(sys.argv[2])
since = now - 3 * 86_400


def shown(command):
    result = CliRunner().invoke(main, [*command.split(), "--json", "--db", location], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def rows_of(table):
    rows = store.database.query(f"SELECT {', '.join(table.columns)} FROM {table.name}")
    return [dict(zip(table.columns, row, strict=True)) for row in rows]


store = open_store(location, create=False)
tables = {table.name: rows_of(table) for table in TABLES}
standing = [row["id"] for row in tables["incidents"] if not (row["joined_to"] or row["explained_by"])]
commands = [
    *("incidents list", "bans list --since 7d", "alerts list", "agents list"),
    *(f"incidents show {incident}" for incident in standing),
    f"timeline --since {format_time(since)} --until {format_time(now)}",
]
contents = {
    "tables": tables,
    "commands": {command: shown(command) for command in commands},
    "reports": sorted(
        (heard.agent, heard.clock_offset, heard.report.SerializeToString())
        for heard in store.reports.between(since, now)
    ),
    "last ids": {table.name: store.database.last_serial(table) for table in TABLES if table.serial},
}
store.close()
pickle.dump(contents, sys.stdout.buffer)
