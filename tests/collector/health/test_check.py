import json
import os
import socket
import sqlite3
import tomllib
from contextlib import closing

import pytest
from click.testing import CliRunner

from floodline_agent.cli import main as agent_main
from floodline_agent.settings import load_agent_settings
from floodline_collector.cli import main
from floodline_collector.store import open_store
from floodline_common.checks import as_owner_of
from support.alerting import Hook
from support.damage import damaged_page
from support.faults import filled, small_disk
from support.needs import needs_root
from support.waiting import free_port


@pytest.fixture
def run(tmp_path):
    def run(config, *arguments):
        (path := tmp_path / "collector.toml").write_text(f'state_dir = "{tmp_path}"\n{config}')
        done = CliRunner().invoke(main, ["check", "--config", str(path), *arguments], catch_exceptions=False)
        assert "s3cret" not in done.output
        return done

    return run


def said(done, outcome):
    checks = json.loads(done.stdout)["checks"]
    assert done.exit_code == any(check["outcome"] == "failed" for check in checks)
    return "\n".join(f"{check['check']}: {check['message']}" for check in checks if check["outcome"] == outcome)


def destination(name, key, url):
    return f'[[alerts.destination]]\nname = "{name}"\n{key} = "{url}"\n'


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "collector.toml"}


def test_a_sound_install_passes_and_nothing_is_sent_run_or_changed(run, tmp_path, store_location):
    open_store(store_location).close()
    hook = Hook(tmp_path)
    before = contents(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = destination("tickets", "webhook", f"{url}/s3cret")
        config += destination("chat", "apprise", url.replace("http", "json"))
        config += f'[heartbeat]\nurl = "{url}/s3cret"\n[bans]\nhook = "{hook.path}"\n'
        done = run(config, "--json", "--db", store_location)
        listener.settimeout(10)
        for _ in range(3):
            with listener.accept()[0] as connection:
                assert connection.recv(1) == b""
    assert said(done, "failed") == ""
    for words in ("can be read and written", "SQLite 3.", "tickets: takes", "chat: takes", "heartbeat:", "can be run"):
        assert words in said(done, "ok")
    assert contents(tmp_path) == before


def test_a_store_is_neither_made_nor_migrated(run, tmp_path):
    assert "does not exist yet" in said(run("", "--json"), "warning")
    assert contents(tmp_path) == {}
    with closing(sqlite3.connect(tmp_path / "floodline.db")) as old:
        old.executescript("CREATE TABLE floodline_schema (version); INSERT INTO floodline_schema VALUES (1)")
    before = contents(tmp_path)
    assert "older format" in said(run("", "--json"), "warning")
    assert contents(tmp_path) == before


def test_every_fault_is_named_in_one_run(run, tmp_path):
    open_store(db := str(tmp_path / "floodline.db")).close()
    (tmp_path / "authority.pem").write_text("cut short")
    config = destination("tickets", "webhook", f"http://127.0.0.1:{free_port()}/s3cret")
    config += f'[bans]\nhook = "{tmp_path}/missing"\n[web]\ntls_certificate = "{tmp_path}/a"\ntls_key = "{tmp_path}/b"'
    with damaged_page(db, "posts"):
        failed = said(run(config, "--json"), "failed")
    for words in ("is damaged", "tickets: cannot be reached", "missing: No such", "does not hold a key", "web.tls_"):
        assert words in failed


@pytest.mark.parametrize("url", ["postgresql://me:s3cret@127.0.0.1:{}/x", "postgre://me:s3cret@127.0.0.1:{}/x"])
def test_a_database_that_cannot_be_reached_fails_without_its_password(run, url):
    pytest.importorskip("psycopg")
    assert said(run("", "--json", "--db", url.format(free_port())), "failed").startswith("store:")


def test_a_feeds_token_and_your_own_post_filter_are_tried(run, tmp_path):
    (token := tmp_path / "token").write_text("s3cret")
    config = f'[[service]]\nname = "shop"\nkeywords = ["acme"]\n[social.x]\ntoken_file = "{token}"\n'
    assert "holds a token" in said(run(config, "--json"), "ok")
    token.write_text("token: s3cret")
    failed = said(run(config + f'[social]\nmodels = "{tmp_path}/absent"', "--json"), "failed")
    assert "should hold the token" in failed and "absent" in failed


def test_an_old_sqlite_fails(run, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    assert "sqlite: Floodline needs SQLite 3.34" in said(run("", "--json"), "failed")


@needs_root
def test_a_full_disk_fails(run, tmp_path):
    with small_disk(tmp_path / "disk") as disk, closing(open_store(db := str(disk / "floodline.db"))), filled(disk):
        assert "0 MB free" in said(run("", "--json", "--db", db), "failed")


@needs_root
def test_under_sudo_rights_are_those_of_the_folders_owner(tmp_path):
    os.chown(tmp_path, 65534, 65534)
    assert os.access("/etc/passwd", os.W_OK)
    with as_owner_of(tmp_path):
        assert not os.access("/etc/passwd", os.W_OK)
    assert os.getresuid() == (0, 0, 0)


def test_the_settings_in_force_are_shown_without_their_secrets(run):
    config = 'db = "postgresql://me:s3cret@127.0.0.1/x"\n[heartbeat]\nurl = "http://127.0.0.1/s3cret"\n'
    config += '[alerts]\npage_url = "https://me:s3cret@127.0.0.1/?token=s3cret"\n'
    config += destination("chat", "apprise", "json://127.0.0.1/s3cret") + 'headers = { Authorization = "s3cret" }'
    shown = tomllib.loads(run(config, "--settings").stdout)
    assert shown["alerts"]["destination"][0]["headers"] == {"Authorization": "***"}
    assert (shown["db"], shown["bans"]["duration"]) == ("***", 1800)
    assert json.loads(run(config, "--settings", "--json").stdout)["settings"]["bans"]["hook"] is None


def test_an_agents_settings_read_back_as_the_same(tmp_path):
    (config := tmp_path / "agent.toml").write_text('[packets]\nprotect = ["203.0.113.0/24"]')
    shown = CliRunner().invoke(agent_main, ["check", "--config", str(config), "--settings"]).stdout
    (again := tmp_path / "again.toml").write_text(shown)
    assert load_agent_settings(again) == load_agent_settings(config)
