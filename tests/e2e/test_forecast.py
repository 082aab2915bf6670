"""A simulated history, through the real commands."""

import json
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

from floodline_collector.forecast.days import day_text
from floodline_collector.forecast.history import outlook_days
from floodline_collector.forecast.wording import describe_outlook
from floodline_collector.model.outlook import day_number
from floodline_collector.store import open_store
from floodline_common.times import DAY
from floodline_training.forecast.simulated import simulate
from support.forecasts import add_incident, add_posts, constant_model
from support.web import served, signed_in

needs_torch = pytest.mark.skipif(find_spec("torch") is None, reason="needs torch, from the train extra")


@pytest.fixture
def db(tmp_path):
    return str(tmp_path / "floodline.db")


@pytest.fixture
def store(db):
    opened = open_store(db)
    yield opened
    opened.close()


def run(program, *arguments, python=()):
    script = Path(sys.executable).with_name(program)
    return subprocess.run([sys.executable, *python, script, *arguments], capture_output=True, text=True, timeout=900)


def forecasts(db):
    result = run("floodline", "forecast", "--db", db, "--json", python=["-X", "importtime"])
    assert result.returncode == 0, result.stderr
    assert "torch" not in {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    return json.loads(result.stdout)["forecasts"]


def fill(store, days, **simulation):
    """The same history whenever the test runs, moved so that it ends yesterday."""
    stream, shift = simulate(range(days), **simulation), day_number(time.time()) - days
    add_posts(store, {day + shift: texts for day, texts in stream.texts.items()})
    for day in stream.attacks:
        add_incident(store, day + shift)
    return stream


def test_without_a_model_each_service_gets_a_reason(store, db):
    before = day_number(time.time())
    (only,) = forecasts(db)
    assert (only["service"], only["probability"], only["reason"]) == ("default", None, "no model has passed the gate")
    assert only["day"] in {day_text(before + 1), day_text(day_number(time.time()) + 1)}

    for service in ("mail", "shop"):
        add_posts(store, {before - 1: ["awful", "lovely"]}, service=service)
    assert [(one["service"], one["trend"]["negative"]) for one in forecasts(db)] == [("mail", 1), ("shop", 1)]
    assert run("floodline", "forecast", "--db", db).stdout.count("no model has passed the gate") == 2


@needs_torch
def test_too_few_attacks_are_counted(store, db):
    stream = fill(store, 150, seed=2)
    result = run("floodline-train", "forecast", "--db", db)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert f"has {len(stream.attacks)} and training needs 40" in result.stderr


@needs_torch
def test_a_history_with_a_signal_trains_passes_the_gate_and_is_forecast(store, db):
    fill(store, 900, seed=2)
    trained = run("floodline-train", "forecast", "--db", db, "--json")
    verdict = json.loads(trained.stdout)
    assert verdict["passed"], verdict

    (shown,) = forecasts(db)
    assert 0 < shown["probability"] < 1
    assert (shown["reason"], shown["model"], shown["skill"]) == (None, verdict["model"], verdict["skill"])
    assert outlook_days(store, "default", time.time(), time.time() + DAY)[-1].outlook.model == verdict["model"]
    sentence = describe_outlook(store.forecasts.between("default", time.time() + DAY, time.time() + DAY)[0])[0]
    with served(store) as url, signed_in(store, url) as browser:
        assert "Probability of an attack" in sentence
        assert sentence in browser.get("/timeline?last=7d").text


@needs_torch
def test_a_history_with_no_signal_fails_the_gate_and_withdraws_the_model(store, db):
    fill(store, 800, seed=2, planted=False)
    store.forecasts.set_model(constant_model(0.25))
    trained = run("floodline-train", "forecast", "--db", db)
    assert trained.returncode == 0, trained.stderr
    assert "does not clearly beat" in trained.stdout
    assert "is withdrawn" in trained.stderr
    assert forecasts(db)[0]["probability"] is None
