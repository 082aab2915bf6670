"""Runs the admin's ban script, as FastNetMon would."""

import asyncio
import os
from contextlib import closing, suppress
from typing import IO

from floodline_collector.mitigation.backends.interface import Action, Backend, StillBusy
from floodline_collector.mitigation.backends.script_turns import Turn, kill_session, take_turn
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.ban import Ban
from floodline_common.text import printable

# The collector's own secrets, and its line to systemd.
_KEPT_BACK = ("FLOODLINE_DB", "PGPASSWORD", "NOTIFY_SOCKET")
_OUTPUT_SHOWN = 200


class Script(Backend):
    name = "hook"

    async def apply(self, ban: Ban, action: Action) -> str | None:
        try:
            turn = take_turn(self.folder / ban.address, self.settings.timeout)
        except OSError as error:
            cause = error.filename or "an earlier call is still running, and killing it failed"
            return f"{action} is due, but {cause}: {error.strerror}"
        if turn is None:
            raise StillBusy
        with closing(turn):
            problem = await run_hook(self.settings, ban, action, turn)
        if action == "unban" and problem is None:
            turn.forget()
        return problem


async def run_hook(settings: BanSettings, ban: Ban, action: Action, turn: Turn) -> str | None:
    try:
        # Files, not pipes: a script need not read its input, and may leave a child running that holds its output.
        with _memory_file() as details, _memory_file() as output:
            details.write(ban.details.encode() if action == "ban" else b"")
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
            if status is None:
                return f"{action} did not finish in {settings.timeout:g} s"
            return f"{action} exited with status {status}{_last_line(output)}" if status else None
    except OSError as error:
        return f"{settings.hook}: {error.strerror}"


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


def _last_line(output: IO[bytes]) -> str:
    output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_SHOWN))
    lines = output.read(_OUTPUT_SHOWN).decode(errors="replace").strip().splitlines()
    return f": {printable(lines[-1])}" if lines else ""
