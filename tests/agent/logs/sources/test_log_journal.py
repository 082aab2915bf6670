"""Real journal files, written by systemd-journal-remote and read by journalctl."""

import json
import os
import signal
import subprocess
import time

import pytest

from support.log_lines import ORDINARY, SYMPTOM
from support.needs import needs_programs

JOURNAL_REMOTE = "/lib/systemd/systemd-journal-remote"
pytestmark = needs_programs("journalctl", JOURNAL_REMOTE)


@pytest.fixture
def journal(tmp_path):
    folder = tmp_path / "journal"
    folder.mkdir()
    write(folder, [ORDINARY], age=3600)
    return folder


def write(folder, messages, age=0, name="system"):
    export = "".join(
        f"__REALTIME_TIMESTAMP={int((time.time() - age) * 1e6) + number}\n"
        f"__MONOTONIC_TIMESTAMP={time.monotonic_ns() // 1000 + number}\n"
        f"_BOOT_ID={'1' * 32}\n_TRANSPORT=kernel\nSYSLOG_IDENTIFIER=kernel\nMESSAGE={message}\n\n"
        for number, message in enumerate(messages)
    )
    command = [JOURNAL_REMOTE, f"--output={folder / name}.journal", "-"]
    subprocess.run(command, input=export.encode(), check=True, capture_output=True)


def follow(watch, journal, **settings):
    watched = watch(journal=True, journal_directory=str(journal), **settings)
    watched.poll(1, step=0)
    return watched


def test_a_restart_neither_loses_nor_repeats_entries(watch, journal):
    watched = follow(watch, journal)
    write(journal, [ORDINARY] * 20)
    watched.poll_until(lambda: watched.lines >= 20)
    watched.stop()
    write(journal, [ORDINARY] * 30)
    (journal / "system.journal").rename(journal / "archived.journal")
    write(journal, [SYMPTOM])
    watched.start()
    watched.poll_until(lambda: watched.symptoms)
    assert (watched.lines, watched.symptoms[0].program) == (51, "kernel")


def test_a_restart_before_the_first_entry_loses_nothing(watch, journal):
    watched = follow(watch, journal)
    watched.stop()
    write(journal, [ORDINARY] * 20 + [SYMPTOM])
    watched.start()
    watched.poll_until(lambda: watched.symptoms)
    assert watched.lines == 21


def test_a_rejected_cursor_gives_way_to_its_time(watch, journal, tmp_path):
    position = {f"journal:{journal}": {"cursor": "nonsense", "after": time.time()}}
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "log-cursors.json").write_text(json.dumps({"version": 1, "positions": position}))
    write(journal, [SYMPTOM])
    watched = follow(watch, journal)
    watched.poll_until(lambda: watched.symptoms)
    assert watched.lines == 1


def test_a_dead_journalctl_is_no_data_and_restarts_alone(watch, journal, tmp_path, monkeypatch):
    started, popen = [], subprocess.Popen
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "Popen", lambda *args, **kwargs: started.append(popen(*args, **kwargs)) or started[0])
        (tmp_path / "app.log").touch()
        watched = follow(watch, journal, files=[str(tmp_path / "app.log")])
    os.kill(started[0].pid, signal.SIGKILL)
    watched.poll_until(lambda: watched.health[1].problem)
    assert [source.problem for source in watched.health] == ["", "journalctl stopped"]
    write(journal, [SYMPTOM])
    watched.poll_until(lambda: watched.symptoms)
    assert (watched.lines, watched.health[1].problem) == (1, "")


def test_a_missing_journal_is_no_data(watch, tmp_path):
    watched = follow(watch, tmp_path / "absent")
    watched.poll_until(lambda: watched.health[0].problem)
    watched.evidence.clear()
    watched.poll(80, step=0.05)
    assert watched.evidence == []
