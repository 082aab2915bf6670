"""Whole files: `read_logs`, and `floodline-agent logs`."""

import gzip
import json
import random

import pytest
from click.testing import CliRunner

from floodline_agent.cli import main
from floodline_agent.logs.settings import LogSettings
from floodline_agent.logs.sources.offline import read_logs
from floodline_common.inputs import InputTally
from support.log_lines import ORDINARY, SYMPTOM, access_line, syslog_line

START = 1_558_490_400  # 2019-05-22T02:00:00Z


def read(*paths, near=None, **settings):
    tallies = [InputTally(path, "logs") for path in paths]
    return list(read_logs(tallies, LogSettings(**settings), near=near)), tallies


def run(path, *options):
    return CliRunner().invoke(main, ["logs", str(path), *options])


def test_files_are_one_host_whatever_their_order_and_packing(tmp_path):
    (tmp_path / "new").write_text(syslog_line(START + 2))
    (tmp_path / "old").write_bytes(gzip.compress((syslog_line(START) + syslog_line(START + 1)).encode()))
    evidence, tallies = read(tmp_path / "new", tmp_path / "old")
    assert [(one.start - START, one.lasting) for one in evidence] == [(0, False), (1, False), (2, True)]
    assert (tallies[1].records, tallies[1].first, tallies[1].last) == (2, START, START + 1)


def test_the_chosen_year_and_zone_are_stated_and_can_be_overridden(tmp_path):
    path = tmp_path / "log"
    path.write_text(f"May 22 04:00:00 web1 kernel: {SYMPTOM}\n")
    _, [tally] = read(path, near=START)
    assert "took 2019" in tally.notes[0] and "--timezone" in tally.notes[1]
    [evidence], [tally] = read(path, year=2019, timezone="+02:00")
    assert (evidence.start, tally.notes) == (START, [])


def test_a_log_with_no_year_takes_that_of_another(tmp_path):
    (tmp_path / "kern.log").write_text(f"May 22 02:00:00 web1 kernel: {SYMPTOM}\n")
    (tmp_path / "access.log").write_text(access_line(START))
    evidence, _ = read(tmp_path / "kern.log", tmp_path / "access.log", timezone="UTC")
    assert ({one.start for one in evidence}, sum(one.lines for one in evidence)) == ({START}, 2)


def test_lines_with_no_time_are_counted_and_explained(tmp_path):
    path = tmp_path / "log"
    path.write_text(f"{SYMPTOM}\n{syslog_line(START, ORDINARY)}  continued\n[   12.345678] {SYMPTOM}\n")
    [evidence], [tally] = read(path)
    assert (evidence.lines, len(evidence.symptoms), tally.records, tally.skipped) == (2, 0, 4, {"no time": 2})
    assert "2 of them symptoms" in tally.notes[1]


def test_old_mac_line_ends_and_pasted_spaces_change_nothing(tmp_path):
    text = "".join(syslog_line(START + second) for second in range(3))
    (tmp_path / "clean").write_text(text)
    (tmp_path / "pasted").write_text(text.replace("\n", "\r").replace(" ", "\xa0"), encoding="utf-8")
    assert read(tmp_path / "pasted")[0] == read(tmp_path / "clean")[0]


def test_a_cut_gzip_file_is_read_up_to_the_cut(tmp_path):
    packed = gzip.compress("".join(access_line(START + second) for second in range(5000)).encode())
    (tmp_path / "log.gz").write_bytes(packed[: len(packed) // 2])
    evidence, [tally] = read(tmp_path / "log.gz")
    assert 1000 < sum(one.lines for one in evidence) == tally.records < 5000
    assert "cut off" in tally.notes[0]


def test_the_command_prints_an_object_for_each_line_that_is_not_blank(tmp_path):
    path = tmp_path / "log"
    lines = f"\ufeff[  1.234567] {SYMPTOM}\r\n\r\n{access_line(START)}{'x' * 200_000}\n"
    path.write_bytes(lines.encode() + b"caf\xe9\r \x0c more")
    result = run(path, "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(row["line"], row["time"], row["program"], row["symptom"]) for row in rows] == [
        (1, None, "kernel", True),
        (3, "2019-05-22T02:00:00Z", None, False),
        (4, None, None, False),
        (5, None, None, False),
    ]
    assert rows[0]["score"] > 0.5 > rows[1]["score"]
    assert len(run(path, "--symptoms").stdout.splitlines()) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"\n", "empty"),
        (b"\xd4\xc3\xb2\xa1\x02\x00", "packet capture"),
        (random.Random(0).randbytes(4000), "binary"),
        (b"\x1f\x8bjunk and more junk", "damaged"),
        (b'{"created_at": "2019-05-22T02:00:00Z", "text": "down?"}\n', "posts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_gets_one_line(tmp_path, content, cause):
    path = tmp_path / "input"
    if content is not None:
        path.write_bytes(content)
    result = run(path)
    [message] = result.stderr.splitlines()
    assert result.exit_code == 1 and str(path) in message and cause in message


def test_no_public_ordinary_log_has_lasting_symptoms(shared_data, classifier, monkeypatch):
    monkeypatch.setattr("floodline_agent.logs.sources.offline.LogClassifier", lambda *_: classifier)
    for path in sorted((shared_data / "logs" / "ordinary").glob("*/*")):
        evidence, _ = read(path)
        assert not any(one.lasting for one in evidence), path


def test_an_ignored_line_does_not_hide_others_of_its_shape(tmp_path):
    lines = [syslog_line(START, f"{SYMPTOM} on 192.0.2.1")] * 3000 + [syslog_line(START, f"{SYMPTOM} on 192.0.2.2")]
    (tmp_path / "log").write_text("".join(lines))
    [evidence], _ = read(tmp_path / "log", ignore=("192.0.2.1",))
    assert (evidence.lines, [symptom.count for symptom in evidence.symptoms]) == (3001, [1])
