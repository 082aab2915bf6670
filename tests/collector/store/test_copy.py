"""Copies and backups."""

import os
import time
from contextlib import closing

import pytest
from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.model.silence import Silence
from floodline_collector.store import TABLES, open_store
from floodline_collector.store.backends.database import BATCH_ROWS
from floodline_collector.store.copy import back_up, copy_store
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY
from support.needs import needs_root
from support.postgres import PASSWORD

NOTE = "INSERT INTO notes (incident, written, body) VALUES (1, 0, '')"


def fill(store):
    """Rows in every table, over several days, and a note whose id is higher than any that is left."""
    values = {int: lambda n: n, float: lambda n: n * DAY / 500, str: lambda n: f"é{n}", bytes: lambda n: b"\0%d" % n}
    for table in TABLES:
        numbers = range(1, BATCH_ROWS + 5 if table.partition_by else 4)
        store.database.execute_many(
            f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES ({', '.join('?' * len(table.columns))})",
            [[values[kind](number) for kind in table.columns.values()] for number in numbers],
        )
        if table.serial:
            store.database.set_last_serial(table, 50)


def contents(store):
    query = "SELECT {} FROM {} ORDER BY {}".format
    return {t.name: store.database.query(query(", ".join(t.columns), t.name, ", ".join(t.key))) for t in TABLES}


def floodline(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_an_install_moves_to_postgres_whole_and_only_once(postgres, tmp_path):
    file, url = str(tmp_path / "floodline.db"), postgres.new_location()
    with closing(open_store(file)) as old:
        fill(old)
        expected = contents(old)
        old.claim_for_serving()
        assert "collector is running" in floodline("db", "copy", file, url).stderr
    moved, again = floodline("db", "copy", file, url), floodline("db", "copy", file, url)
    assert (moved.exit_code, again.exit_code) == (0, 1)
    assert "not empty" in again.stderr
    assert PASSWORD not in moved.output + again.output + floodline("db", "backup", url, "--db", file).output
    with closing(open_store(url)) as new:
        assert contents(new) == expected
        assert new.database.insert(NOTE) == 51


def test_a_backup_is_of_one_moment_while_writes_go_on(store, store_location, tmp_path):
    fill(store)
    expected, shares = contents(store), []
    with closing(open_store(store_location)) as collector:

        def write_meanwhile(share):
            shares.append(share)
            collector.silences.add(Silence(0, time.time(), f"service {share}"))
            collector.database.insert(NOTE)

        back_up(store, tmp_path / "backup.db", write_meanwhile)
    assert [path.name for path in tmp_path.glob("*backup*")] == ["backup.db"]
    assert (shares[-1], (tmp_path / "backup.db").stat().st_mode & 0o777) == (1, 0o600)
    with closing(open_store(str(tmp_path / "backup.db"), create=False)) as restored:
        assert contents(restored) == expected
    with pytest.raises(FloodlineError, match="exists already"):
        back_up(store, tmp_path / "backup.db")


def test_an_interrupted_copy_leaves_nothing(store, tmp_path):
    def interrupt(share):
        if share > 0.5:
            raise KeyboardInterrupt

    with closing(open_store(":memory:")) as source:
        fill(source)
        with pytest.raises(KeyboardInterrupt):
            copy_store(source, store, interrupt)
        with pytest.raises(KeyboardInterrupt):
            back_up(source, tmp_path / "backup.db", interrupt)
    assert not any(contents(store).values())
    assert not list(tmp_path.glob("*backup*"))


@needs_root
def test_a_backup_that_root_restores_belongs_to_the_owner_of_the_state_folder(tmp_path):
    with closing(open_store(str(tmp_path / "live.db"))) as store:
        back_up(store, tmp_path / "backup.db")
    (state := tmp_path / "state").mkdir()
    os.chown(state, 65534, 65534)
    done = CliRunner().invoke(main, ["db", "copy", str(tmp_path / "backup.db"), str(state / "restored.db")])
    assert done.exit_code == 0, done.output
    assert {(file.stat().st_uid, file.stat().st_gid) for file in state.iterdir()} == {(65534, 65534)}
