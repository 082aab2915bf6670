"""Real scripts, and what they leave running."""

import asyncio
import sys
import time
from contextlib import closing

import pytest

from floodline_collector.mitigation.backends import script_turns as hook_turns
from floodline_collector.mitigation.backends.script import run_hook
from floodline_collector.mitigation.backends.script_turns import take_turn
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban
from floodline_common.boot import steady_time
from support.alerting import VICTIM, Hook
from support.waiting import wait_for

# It keeps none of the script's files, as under sudo or Python's subprocess.
CLOSES_ITS_FILES = f"{sys.executable} -ISc 'import os, sys; os.closerange(3, 9999); os.execv(\"/bin/sh\", sys.argv)'"
CHILDREN = {
    "plain": "sh ./child",
    "closes its files": f"{CLOSES_ITS_FILES} ./child",
    "in its own group": f"timeout 60 {CLOSES_ITS_FILES} ./child",
    "in its own session": "setsid sh ./child",
}


@pytest.fixture
def hook(tmp_path):
    yield (hook := Hook(tmp_path))
    hook.let_go()


def turn_for(hook, timeout=600):
    return take_turn(hook.folder / "turns" / VICTIM, timeout)


def call(hook, timeout=600):
    with closing(wait_for(lambda: turn_for(hook, timeout), "the turn")) as turn:
        settings = BanSettings(hook=hook.path, timeout=timeout)
        problem = asyncio.run(run_hook(settings, Ban(VICTIM, 0, 1), "ban", "", turn)).problem
    turn.forget()
    return problem


def leave_child(hook, command):
    (hook.folder / "child").write_text(
        "touch held; for _ in $(seq 1200); do [ -e go ] && break; sleep 0.05; done; echo child >> calls\n"
    )
    hook.first_runs(f"[ -e held ] || {command} &")
    assert call(hook) is None
    hook.wait_until_held()


def test_a_hook_that_hangs_or_is_missing_has_failed(hook):
    hook.first_runs("hold")
    assert call(hook, timeout=0.1) == "ban did not finish in 0.1 s"
    hook.path.unlink()
    assert call(hook) == f"{hook.path}: No such file or directory"
    assert list((hook.folder / "turns").iterdir()) == []


@pytest.mark.parametrize("child", CHILDREN)
def test_the_next_call_waits_for_a_child_of_the_last(hook, child):
    leave_child(hook, CHILDREN[child])
    assert turn_for(hook) is None
    hook.let_go()
    assert (call(hook), hook.actions) == (None, ["ban", "child", "ban"])


@pytest.mark.parametrize("child", CHILDREN)
def test_a_child_that_is_overdue_is_killed_unless_it_is_a_daemon(hook, child, monkeypatch):
    leave_child(hook, CHILDREN[child])
    monkeypatch.setattr(hook_turns, "steady_time", lambda: steady_time() + 601)
    assert call(hook) is None
    hook.let_go()
    if child == "in its own session":
        wait_for(lambda: "child" in hook.calls)
    else:
        time.sleep(0.2)
        assert hook.actions == ["ban", "ban"]
