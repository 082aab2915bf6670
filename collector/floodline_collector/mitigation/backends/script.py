"""Runs the admin's ban script, as FastNetMon would."""

import asyncio
import json
import logging
import os
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple, get_args

from floodline_collector.incidents.detail import gather
from floodline_collector.mitigation.backends.interface import Backend, StillBusy
from floodline_collector.mitigation.backends.script_turns import Turn, kill_session, take_turn
from floodline_collector.mitigation.describe import ban_summary
from floodline_collector.mitigation.script_check import why_it_cannot_run
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Action, Ban, HookTrial
from floodline_collector.store.backends.database import StoreUnavailable
from floodline_common.text import printable

log = logging.getLogger(__name__)

# The collector's own secrets, and its line to systemd.
_KEPT_BACK = ("FLOODLINE_DB", "PGPASSWORD", "NOTIFY_SOCKET")
_OUTPUT_SHOWN, _OUTPUT_KEPT = 200, 4000
_TURN_PERIOD = 0.25


class Outcome(NamedTuple):
    problem: str | None
    # The end of what the script printed.
    output: str = ""


class Script(Backend):
    name = "hook"

    def takes(self, ban: Ban) -> bool:
        return self.settings.hook_takes(ban)

    async def apply(self, ban: Ban, action: Action) -> str | None:
        problem, output = await self._run(ban, action)
        if output and not problem:
            # Some scripts exit with 0 whatever happens, and this is all that tells of a failure.
            log.info("the hook's %s for %s printed: %s", action, ban.address, _last_line(output))
        return problem

    async def try_out(self, trial: HookTrial) -> HookTrial:
        """A ban and its unban, whether or not bans are armed."""
        now, lines, passed = time.time(), [], True
        ban = Ban(trial.address, now, now, details=f"IP: {trial.address}\nAttack type: trial\n")
        for action in get_args(Action):
            problem, output = await self._run_in_turn(ban, action)
            passed &= not problem
            lines += [
                problem or f"{action} exited with status 0",
                *(f"  {printable(one)}" for one in output.splitlines()),
            ]
        return replace(trial, report="\n".join(lines), passed=passed)

    async def _run_in_turn(self, ban: Ban, action: Action) -> Outcome:
        while True:
            with suppress(StillBusy):
                return await self._run(ban, action)
            await asyncio.sleep(_TURN_PERIOD)

    async def _run(self, ban: Ban, action: Action) -> Outcome:
        if self.settings.hook_input == "json":
            text = await asyncio.to_thread(self._document, ban, action)
        else:
            text = ban.details if action == "ban" else ""
        try:
            turn = take_turn(self.place.folder / ban.key, self.settings.timeout)
        except OSError as error:
            cause = error.filename or "an earlier call is still running, and killing it failed"
            return Outcome(f"{action} is due, but {cause}: {error.strerror}")
        if turn is None:
            raise StillBusy
        with closing(turn):
            outcome = await run_hook(self.settings, ban, _word(ban, action), text, turn)
        if action == "unban" and outcome.problem is None:
            turn.forget()
        return outcome

    def _document(self, ban: Ban, action: Action) -> str:
        store, now, incident = self.place.store, time.time(), None
        # A store that is down must not keep an address cut off.
        with suppress(StoreUnavailable):
            if found := ban.incident and store.incidents.resolve(ban.incident):
                incident = gather(store, found).document(now)
        return json.dumps({"action": _word(ban, action), "ban": ban_summary(ban, now), "incident": incident}) + "\n"


def _word(ban: Ban, action: Action) -> str:
    """A script that knows only `ban` must not take a rule for a blackhole."""
    return action.replace("ban", "filter") if ban.rule else action


async def run_hook(settings: BanSettings, ban: Ban, action: str, text: str, turn: Turn) -> Outcome:
    try:
        # Files, not pipes: a script need not read its input, and may leave a child running that holds its output.
        with _memory_file() as details, _memory_file() as output:
            details.write(text.encode())
            details.seek(0)
            process = await asyncio.create_subprocess_exec(
                *(str(settings.hook), ban.address, "incoming", str(ban.packets_per_second), action),
                stdin=details,
                stdout=output,
                stderr=output,
                env={name: value for name, value in os.environ.items() if name not in _KEPT_BACK},
                start_new_session=True,
                pass_fds=[turn.lock],
            )
            turn.note(process.pid)
            status = await _wait(process, settings.timeout)
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
            printed = output.read(_OUTPUT_KEPT).decode(errors="replace").strip()
    except OSError as error:
        return Outcome(why_it_cannot_run(Path(str(settings.hook))) or f"{settings.hook}: {error.strerror}")
    if status is None:
        return Outcome(f"{action} did not finish in {settings.timeout:g} s", printed)
    cause = f": {_last_line(printed)}" if printed else ""
    return Outcome(f"{action} exited with status {status}{cause}" if status else None, printed)


def _memory_file() -> IO[bytes]:
    """It works when the disk is full."""
    return os.fdopen(os.memfd_create("floodline-hook"), "w+b", buffering=0)


async def _wait(process: asyncio.subprocess.Process, timeout: float) -> int | None:
    try:
        return await asyncio.wait_for(process.wait(), timeout)
    except TimeoutError:
        return None
    finally:
        # Left running, a slow ban could land after its unban.
        if process.returncode is None:
            with suppress(PermissionError):
                kill_session(process.pid)
                await process.wait()


def _last_line(output: str) -> str:
    return printable(output[-_OUTPUT_SHOWN:].splitlines()[-1])
