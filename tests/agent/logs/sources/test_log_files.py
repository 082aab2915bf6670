"""Following files, with real rotation."""

import os
import random
import string
import subprocess
import time

import pytest

from floodline_agent.logs.parse.formats import MAX_LINE
from floodline_agent.logs.symptoms import budget
from support.log_lines import ORDINARY, SYMPTOM, syslog_line
from support.needs import needs_programs


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "logs" / "app.log"
    path.parent.mkdir()
    path.touch()
    return path


def append(path, count):
    with path.open("a") as file:
        file.writelines(syslog_line(time.time(), ORDINARY) for _ in range(count))


def rotate(log, *options):
    config = log.parent.parent / "logrotate.conf"
    config.write_text(f"{log} {{\nrotate 5\n" + "\n".join(options) + "\n}\n")
    config.chmod(0o644)
    subprocess.run(["logrotate", "--force", "--state", config.with_suffix(".state"), config], check=True)


STYLES = [("create",), ("nocreate",), ("create", "compress"), ("copytruncate",), ("copytruncate", "compress")]


@needs_programs("logrotate")
@pytest.mark.parametrize("style", [*STYLES, ("create", "dateext")], ids="+".join)
@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize("pattern", ["app.log", "*"])
def test_rotation_neither_loses_nor_repeats_lines(watch, log, style, stopped, pattern):
    watched = watch(files=[str(log.parent / pattern)])
    append(log, 1)
    watched.poll()
    if stopped:
        watched.stop()
    append(log, 10)
    rotate(log, *style)
    append(log, 100)
    if stopped:
        watched.start()
    watched.poll(4)
    assert watched.lines == 111
    watched.stop()
    watched.start()
    watched.poll(4, step=40)
    assert watched.lines == 111


@needs_programs("logrotate")
def test_several_rotations_while_stopped_lose_nothing(watch, log):
    watched = watch(files=[str(log)])
    append(log, 1)
    watched.poll()
    watched.stop()
    for age, count in ((200, 10), (100, 100)):
        append(log, count)
        os.utime(log, (time.time() - age,) * 2)
        rotate(log, "create", "compress", "delaycompress")
    append(log, 1000)
    watched.start()
    watched.poll(8)
    assert watched.lines == 1111


def test_a_renamed_file_is_read_while_its_writer_keeps_it(watch, log):
    watched = watch(files=[str(log)])
    watched.poll()
    renamed = log.rename(log.with_name("old"))
    append(log, 1)
    watched.poll()
    append(renamed, 10)
    watched.poll()
    assert watched.lines == 11


def test_a_truncated_file_that_has_grown_past_the_old_offset_is_read_anew(watch, log):
    watched = watch(files=[str(log)])
    append(log, 1)
    watched.poll()
    log.write_text("")
    append(log, 10)
    watched.poll()
    assert watched.lines == 11


def test_a_deleted_file_is_no_data_until_it_is_back(watch, log):
    watched = watch(files=[str(log)])
    watched.poll(4, step=10)
    assert [one.lines for one in watched.evidence] == [0]
    log.unlink()
    watched.poll(10, step=10)
    assert (len(watched.evidence), watched.health[0].problem) == (1, "no such file")
    append(log, 10)
    watched.poll()
    assert (watched.lines, watched.health[0].problem) == (10, "")


def test_a_symlink_may_be_swapped_and_swapped_back(watch, log):
    link, other = log.with_name("current"), log.with_name("other.log")
    watched = watch(files=[str(link)])
    for target, count in ((log, 1), (other, 10), (log, 100)):
        append(target, count)
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        watched.poll(4, step=40)
    assert watched.lines == 111


def test_lines_that_were_not_committed_come_again(watch, log):
    watched = watch(files=[str(log)])
    append(log, 1)
    watched.poll()
    append(log, 10)
    assert watched.watcher.poll(watched.now) == []  # Read, but not yet handed over.
    watched.stop()
    watched.start()
    watched.poll()
    assert watched.lines == 11


def test_half_lines_wait_and_odd_ones_do_no_harm(watch, log):
    watched = watch(files=[str(log)])
    watched.poll()
    with log.open("ab", buffering=0) as file:
        file.write(b"\xff\xfe\x00 junk\n" + b"x" * 3 * MAX_LINE + SYMPTOM.encode() + b"\n" + SYMPTOM[:9].encode())
        watched.poll()
        assert (watched.lines, watched.symptoms) == (2, [])
        file.write(SYMPTOM[9:].encode() + b"\n")
    watched.poll()
    assert (watched.lines, [symptom.example for symptom in watched.symptoms]) == (3, [SYMPTOM])


def test_old_lines_keep_their_own_time_or_are_skipped(watch, log):
    then = int(time.time()) - 7200
    log.write_text(f"{SYMPTOM}\n" + syslog_line(then))
    watched = watch(files=[str(log)])
    watched.poll()
    assert [one.start for one in watched.evidence if one.symptoms] == [then]
    assert watched.health[0].skipped == {"no time": 1}


def test_past_the_budget_new_lines_are_counted_and_shed_but_a_symptom_is_still_heard(watch, log, monkeypatch):
    monkeypatch.setattr(budget, "BURST", 1.3)
    watched = watch(files=[str(log)], cpu_budget=0.001)
    watched.poll()
    chance = random.Random(0)
    words = (" ".join("".join(chance.choices(string.ascii_lowercase, k=3)) for _ in range(8)) for _ in range(3000))
    log.write_text("".join(f"{line}\n" for line in [*words, SYMPTOM]))
    watched.poll_until(lambda: watched.lines == 3001)
    shed = sum(one.shed for one in watched.evidence)
    assert 2000 < shed == watched.health[0].skipped["shed for want of CPU"]
    assert SYMPTOM in [symptom.example for symptom in watched.symptoms]


def test_damaged_cursors_are_not_fatal(watch, log, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "log-cursors.json").write_text("{")
    append(log, 3)
    watched = watch(files=[str(log)])
    watched.poll()
    assert watched.lines == 3


def test_what_is_usual_outlasts_a_restart(watch, log):
    watched = watch(files=[str(log)])
    log.write_text("".join(syslog_line(watched.now - hours * 3600) for hours in range(30, 0, -1)))
    watched.poll()
    watched.stop()
    watched.start()
    with log.open("a") as file:
        file.write(syslog_line(watched.now))
    watched.poll()
    assert (watched.lines, len(watched.symptoms)) == (31, 24)


def test_a_stop_within_a_block_neither_loses_nor_repeats_lines(watch, log, monkeypatch):
    monkeypatch.setattr("floodline_agent.logs.watcher._SLICE", -1)
    watched = watch(files=[str(log)])
    watched.poll()
    with log.open("a") as file:
        file.writelines(syslog_line(watched.now, f"Gerät {word} started") for word in ("one", "two", "six", "ten"))
    watched.poll()
    assert 0 < watched.lines < 4
    watched.stop()
    watched.start()
    watched.poll(6)
    assert watched.lines == 4
