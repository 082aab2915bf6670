"""`floodline posts`, a live feed through a real collector, and the public streams."""

import json
import os
import subprocess
import time

import pytest
from click.testing import CliRunner

from floodline_collector.cli import main
from floodline_collector.model.service import Service
from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.detector import PublicWitness
from floodline_collector.social.imports.files import read_posts
from floodline_collector.social.settings import SocialSettings
from floodline_common.inputs import InputTally
from floodline_common.times import DAY, HOUR, MINUTE, format_time, parse_time
from support.feeds import commit, jetstream
from support.fleet import FLOODLINE, Collector
from support.posts import START, ordinary, outage, write_posts
from support.waiting import wait_for


@pytest.fixture
def export(tmp_path):
    return str(write_posts(tmp_path / "posts.jsonl", ordinary(10, 7, trouble=0) + outage(20, START + 6 * DAY + HOUR)))


def run(*arguments):
    return CliRunner().invoke(main, ["posts", *arguments])


def test_rank_prints_the_same_json_in_every_process(export):
    arguments = ["rank", export, "--day", "2026-03-08", "--json"]
    printed = subprocess.run(
        [FLOODLINE, "posts", *arguments],
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    assert run(*arguments).stdout == printed
    result = json.loads(printed)
    assert list(result) == ["topics", "posts", "severity_level"]
    for part, key, fields in (
        ("topics", "skl", ["words", "skl"]),
        ("posts", "score", ["id", "text", "score", "report"]),
    ):
        assert list(result[part][0]) == fields
        assert result[part] == sorted(result[part], key=lambda item: -item[key])
    assert sum(post["report"] for post in result["posts"]) == 20
    assert result["severity_level"] == 20 / len(result["posts"])


def test_rank_chooses_reports_as_the_paper_does(export, tmp_path):
    (tmp_path / "labels.csv").write_text("text,label\n" + "it is down,yes\nit is nice,no\nit is good,no\n" * 5)
    arguments = ["rank", export, "--day", "2026-03-08", "--json", "--followers", "1000", "--beta", "0", "--top"]
    assert json.loads(run(*arguments, "5").stdout)["severity_level"] == 5 / 1000
    posts = json.loads(run(*arguments, "99", "--tree", str(tmp_path / "labels.csv")).stdout)["posts"]
    assert [post["report"] for post in posts] == ["down" in post["text"] for post in posts]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--day", "2020-01-01"], "no posts by the public on 2020-01-01; its posts run from 2026-03-02"),
        (["--day", "March"], "--day"),
        (["--day", "2026-03-08", "--beta", "0.5"], "needs --followers"),
        (["--day", "2026-03-08", "--beta", "nan"], "--beta"),
        (["--day", "2026-03-08", "--timezone", "Mars/Base"], "not a time zone"),
    ],
)
def test_rank_names_a_mistake_in_one_line(export, options, cause):
    result = run("rank", export, *options)
    assert result.exit_code and cause in result.stderr and result.stderr.count("\n") == 1


def test_rank_keeps_a_strangers_escapes_from_the_terminal(tmp_path):
    (tmp_path / "posts.jsonl").write_text(json.dumps({"created_at": "2026-03-08", "text": "\x1b]0;title\x07 hello"}))
    shown = run("rank", str(tmp_path / "posts.jsonl"), "--day", "2026-03-08").stdout
    assert "hello" in shown and "\x1b" not in shown


def test_importing_twice_adds_nothing_and_a_bad_file_stops_all(export, tmp_path):
    options = ["--db", str(tmp_path / "store.db"), "--json"]
    failed = run("import", export, str(tmp_path / "missing.csv"), *options)
    assert failed.exit_code == 1 and "missing.csv" in failed.stderr
    counts = [json.loads(run("import", export, *options).stdout)["inputs"][0] for _ in range(2)]
    assert [(count["added"], count["known"]) for count in counts] == [(90, 0), (0, 90)]
    assert not any(b"user1" in path.read_bytes() for path in tmp_path.glob("store.db*"))


def test_analyze_and_import_take_the_same_zones_for_posts(tmp_path):
    (path := tmp_path / "posts.csv").write_text("date,text\n2026-03-14 11:30,hello\n")
    analyze = [FLOODLINE, "analyze", "--posts", path, "--json", "--timezone"]
    done = subprocess.run([*analyze, "+02:00"], capture_output=True, check=True)
    assert json.loads(done.stdout)["inputs"][0]["first"] == "2026-03-14T09:30:00Z"
    assert b"not a time zone" in subprocess.run([*analyze, "Mars/Base"], capture_output=True).stderr
    assert run("import", str(path), "--db", str(tmp_path / "store.db"), "--timezone", "+02:00").exit_code == 0


def test_a_collector_makes_incidents_of_a_live_feed_and_of_an_import(export, tmp_path):
    now = time.time()
    reports = sorted(outage(30, now - 12 * MINUTE, 10 * MINUTE), key=lambda post: post.time)
    frames = [commit(f"did:plc:{post.author}", post.id, f"acme {post.text}", post.time) for post in reports]
    with jetstream(frames) as server:
        config = f'[[service]]\nname = "shop"\nkeywords = ["acme"]\n[social.bluesky]\nurl = "{server.url}/subscribe"'
        with Collector(tmp_path, config) as collector, collector.store() as store:
            assert run("import", export, "--config", str(collector.config)).exit_code == 0
            wait_for(lambda: len(store.incidents.between(0, now + HOUR)) == 2, "both outages")
            found = sorted((one.finding for one in store.incidents.between(0, now + HOUR)), key=lambda one: one.start)
    assert [(one.kind, one.service) for one in found] == [("outage", "shop")] * 2
    assert format_time(found[0].start).startswith("2026-03-08T01")
    assert found[1].start == pytest.approx(reports[0].time, abs=2 * MINUTE)


@pytest.mark.parametrize(
    ("stream", "first", "last", "detected_by"),
    [
        ("m1", "2019-05", "2019-10", ["2019-05-22T01:00"]),
        ("m1", "2019-12-05", "2020", []),
        ("telegram", "2021", "2023", ["2022-01-17T15:00"]),
        ("apple", "2014", "2015", []),
        ("spotify", "2017-11-10", "2018", ["2017-11-28T21:30"]),
        ("united", "2015", "2016", []),
    ],
)
def test_the_public_streams(shared_data, stream, first, last, detected_by):
    """A guard against regressions: the shipped filter has seen some of these. docs/evaluation.md holds them out."""
    posts = read_posts(InputTally(shared_data / "posts" / f"{stream}.jsonl", "posts"))
    witness = PublicWitness(Service(), SocialSettings(), ComplaintFilter())
    since = parse_time(f"{first}-01-01"[:10], 0) - 15 * DAY
    witness.feed(post for post in posts if post.time > since and format_time(post.time) < last)
    openings = {}
    for signal in witness.advance(posts[-1].time, topics=False):
        if signal.alarm and format_time(signal.time) > first:
            openings.setdefault(signal.first_report, format_time(signal.time))
    assert len(openings) == len(detected_by)
    assert all(limit[:10] < found < limit for found, limit in zip(openings.values(), detected_by, strict=True))
