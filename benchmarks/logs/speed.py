"""`floodline analyze` on logs beside GoAccess, and an agent that follows a busy access log."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from benchmarks.logs.samples import SOURCE, as_json, combined, hits, hostile, syslog
from benchmarks.processes import FLOODLINE, FLOODLINE_AGENT, Cost, cpu_seconds, run, within
from benchmarks.released import each_version
from benchmarks.results import Results, Row

MILLION = 1_000_000
LIVE_RATE, LIVE_SECONDS = 20_000, 5

_GOACCESS_JSON = (
    '{"remote_addr": "%h", "time_local": "%d:%t %^", "request": "%r", "status": "%s", "body_bytes_sent": "%b",'
    ' "http_referer": "%R", "http_user_agent": "%u"}'
)
# The site, the number of lines, how they are written, and how GoAccess is told so.
_ACCESS_LOGS = {
    "small": ("wordpress", 5000, combined, "COMBINED"),
    "day": ("magazine-day-2", 100_000, combined, "COMBINED"),
    "week": ("magazine-day-2", MILLION, combined, "COMBINED"),
    "json": ("magazine-day-2", 300_000, as_json, _GOACCESS_JSON),
}

PEER = "GoAccess"
PROGRAMS = ("goaccess", "time")
ONCE = True
ROWS = [
    Row(f"analyze 5,000 {SOURCE} requests: CPU", "s", "small", "goaccess small"),
    Row("100,000", "s", "day", "goaccess day", ratio_limit=0.5),
    Row("1 million", "s", "week", "goaccess week", ratio_limit=0.5),
    Row("300,000, as JSON", "s", "json", "goaccess json", ratio_limit=0.5),
    Row("peak memory at 1 million requests less that at 100,000", "MB", "requests growth", limit=30),
    Row(f"analyze 1 million {SOURCE} lines of syslog: CPU", "s", "syslog", released_ratio_limit=1 / 3),
    Row("hostile lines: CPU for 300,000 over that for 30,000", "", "hostile cpu", limit=10),
    Row("the same: peak memory", "", "hostile memory", limit=10),
    Row(f"an agent that follows {LIVE_RATE:,} {SOURCE} requests a second: CPU", "%", "following"),
]


def measure(results: Results, scratch: Path) -> None:
    log, memory = scratch / "access.log", {}
    for name, (site, lines, write, log_format) in _ACCESS_LOGS.items():
        _write(log, map(write, hits(site)), lines)
        results.add(f"goaccess {name}", _goaccess(log, lines, log_format))
        for named in each_version():
            cost = _analyze(log, lines, are_requests=named(name) == name)
            results.add(named(name), cost.cpu_seconds)
            memory[named(name)] = cost.peak_megabytes
    results.add("requests growth", memory["week"] - memory["day"])

    _write(log, syslog(), MILLION)
    for named in each_version():
        results.add(named("syslog"), _analyze(log, MILLION).cpu_seconds)

    few, many = (_analyze(_write(log, hostile(), lines), lines) for lines in (30_000, 300_000))
    results.add("hostile cpu", many.cpu_seconds / few.cpu_seconds)
    results.add("hostile memory", many.peak_megabytes / few.peak_megabytes)

    for named in each_version():
        results.add(named("following"), _following(scratch / named("agent")))


def _write(log: Path, lines: Iterator[str], count: int) -> Path:
    with log.open("w") as file:
        file.writelines(islice(lines, count))
    return log


def _analyze(log: Path, lines: int, *, are_requests: bool = False) -> Cost:
    output = log.with_suffix(".json")
    cost = run(output, FLOODLINE, "analyze", "--json", "--logs", log)
    [read] = json.loads(output.read_text())["inputs"]
    if read["requests" if are_requests else "records"] != lines or read["skipped"]:
        raise RuntimeError(f"analyze did not read all {lines:,} lines: {read}")
    return cost


def _goaccess(log: Path, lines: int, log_format: str) -> float:
    report = log.with_name("report.json")
    formats = f"--log-format={log_format}", "--date-format=%d/%b/%Y", "--time-format=%T"
    cost = run(Path(os.devnull), "goaccess", log, *formats, "--no-progress", "-o", report)
    if (read := json.loads(report.read_bytes())["general"]["valid_requests"]) < 0.99 * lines:
        raise RuntimeError(f"GoAccess read {read:,} of {lines:,} lines")
    return cost.cpu_seconds


def _following(folder: Path) -> float:
    """The whole agent's share of a core, from the first line until it has read the last."""
    folder.mkdir()
    (log := folder / "access.log").write_text("\n")
    (config := folder / "agent.toml").write_text(
        f'state_dir = "{folder}/state"\n[capture]\nenabled = false\n[logs]\njournal = false\nfiles = ["{log}"]\n'
    )
    requests = hits("magazine-day-2")
    command: list[str | Path] = [FLOODLINE_AGENT, "run", "--config", config]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as agent, log.open("a") as file:
        try:
            _wait_until_read(agent.pid, log)
            before, began = cpu_seconds(agent.pid), time.monotonic()
            for tenth in range(10 * LIVE_SECONDS):
                time.sleep(max(0, began + tenth / 10 - time.monotonic()))
                now = int(time.time())
                file.writelines(combined(hit._replace(time=now)) for hit in islice(requests, LIVE_RATE // 10))
                file.flush()
            _wait_until_read(agent.pid, log)
            time.sleep(1.5)  # The last second is judged once it is over.
            return 100 * (cpu_seconds(agent.pid) - before) / LIVE_SECONDS
        finally:
            agent.terminate()


def _wait_until_read(pid: int, log: Path) -> None:
    def is_at_the_end() -> bool:
        with suppress(FileNotFoundError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                if link.readlink() == log:
                    return Path(f"/proc/{pid}/fdinfo/{link.name}").read_text().split()[1] == str(log.stat().st_size)
        return False

    if not within(120, is_at_the_end):
        raise RuntimeError(f"the agent did not read all of {log}")
