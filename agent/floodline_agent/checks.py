"""What `floodline-agent check` tests. Each check leaves a running agent undisturbed."""

import ctypes
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.logs.watcher import LogWatcher
from floodline_agent.packets.live.interfaces import capacity, choose, describe_protected, own_addresses, some_of
from floodline_agent.packets.live.links import ROUTER_ADVICE, forwards_packets, read_links
from floodline_agent.packets.live.offloads import merging_offloads
from floodline_agent.packets.live.ring import Ring, kernel_tells_segment_sizes
from floodline_agent.probes.prober import check_probes
from floodline_agent.settings import AgentSettings
from floodline_agent.uplink.probe import probe_collectors
from floodline_common.checks import Result, Results, as_owner_of, check_state_folder, results_of
from floodline_common.text import count_of, format_bit_rate

CLOCK_TOLERANCE = 1.0
_CLOCK_UNSYNCHRONISED = 5
_SET_THE_CLOCK = "turn on time synchronisation, for example with `timedatectl set-ntp true`"
_LOG_REMEDIES = {
    "file": "correct [logs] files, or put the agent's user in the file's group, as `usermod -aG adm USER` does",
    "journal": "put the agent's user in the group systemd-journal, or set journal = false under [logs]",
}


def run_checks(settings: AgentSettings) -> Iterator[Result]:
    capturing, reading_logs = settings.capture.enabled, settings.logs.enabled
    checks: list[tuple[str, bool, Callable[[AgentSettings], Results]]] = [
        ("state", True, _state),
        ("capture", capturing, _capture),
        ("networks", capturing, _networks),
        ("offloads", capturing, _offloads),
        ("flows", bool(settings.flows.listen), _flows),
        ("models", True, _forests),
        ("logs", reading_logs, _logs),
        ("probes", bool(settings.probe), lambda settings: check_probes(settings.probe)),
        ("clock", True, _clock),
        ("collector", True, _collectors),
    ]
    for name, wanted, check in checks:
        if wanted:
            yield from results_of(name, partial(check, settings))


def _state(settings: AgentSettings) -> Results:
    return check_state_folder(settings.state_dir)


def _capture(settings: AgentSettings) -> Results:
    links, names = read_links(), settings.capture.interfaces
    present, watched = [link.name for link in links], choose(links, names)
    for name in names:
        if name not in present:
            yield "failed", f"there is no interface {name}: set [capture] interfaces to some of {some_of(present)}"
        elif all(link.name != name for link in watched):
            yield "ok", f"{name} is left out, since its packets are seen on an interface under it"
    if watched:
        Ring(watched, [], megabytes=1, sampling=65536).close()
    for link in watched:
        speed = (settings.capture.link_megabits or 0) * 1e6 or capacity(link, links)
        if not link.up:
            yield "warning", f"{link.name} is down: check its cable, or run `ip link set {link.name} up`"
        elif speed:
            yield "ok", f"{link.name} can be captured; its link carries {format_bit_rate(speed)}"
        else:
            yield "ok", f"{link.name} can be captured; to have a full link noticed, set [capture] link_megabits"


def _networks(settings: AgentSettings) -> Results:
    links = read_links()
    own = own_addresses(links, choose(links, settings.capture.interfaces))
    yield "ok", f"protecting {describe_protected(settings.packets.protect, own)}"
    if not settings.packets.protect and forwards_packets():
        yield "warning", ROUTER_ADVICE


def _offloads(settings: AgentSettings) -> Results:
    for link in choose(read_links(), settings.capture.interfaces):
        merging = merging_offloads(link.name)
        if link.has_xdp_program:
            yield "warning", f"{link.name} has an XDP program, and what it drops is not seen: add flow exports"
        if "lro" in merging:
            yield (
                "warning",
                f"{link.name} merges packets in hardware, so counts are rough: `ethtool -K {link.name} lro off`",
            )
        elif merging:
            counted = (
                "as the packets" if kernel_tells_segment_sizes() else "(TCP only, before Linux 6.2) as the packets"
            )
            yield "ok", f"{link.name} has {', '.join(merging)} on; merged frames are counted {counted} in them"
        else:
            yield "ok", f"{link.name} merges no packets"


def _flows(settings: AgentSettings) -> Results:
    if megabits := settings.flow_link_megabits:
        yield "ok", f"the exporters' link carries {format_bit_rate(megabits * 1e6)}"
    elif interfaces := settings.flows.interfaces:
        yield "ok", f"the capacity of {count_of(len(interfaces), 'interface')} is set, and sFlow states that of others"
    else:
        yield "ok", "only sFlow states link speeds; to have any other full link noticed, set [[flows.interfaces]]"


def _forests(settings: AgentSettings) -> Results:
    versions = PacketWitness(settings.packets, models=settings.models).model_versions
    yield "ok", ", ".join(f"{name} {version}" for name, version in versions.items())


def _logs(settings: AgentSettings) -> Results:
    # A running agent holds the syslog port, and its cursors must not move.
    local = replace(settings.logs, syslog=None)
    with (
        as_owner_of(settings.state_dir, ["systemd-journal"]),
        tempfile.TemporaryDirectory() as scratch,
        closing(LogWatcher(local, Path(scratch), list, settings.models)) as watcher,
    ):
        for _ in range(4):
            watcher.poll(time.time())
            time.sleep(0.25)
        yield "ok", ", ".join(f"model {name} {version}" for name, version in watcher.model_versions.items())
        for source in watcher.health(time.time()):
            named = source.name if source.kind in source.name else f"{source.kind} {source.name}"
            if source.problem:
                cause = source.problem.removeprefix(f"{source.name}: ")
                yield "failed", f"{named}: {cause}: {_LOG_REMEDIES.get(source.kind, 'turn it off under [logs]')}"
            else:
                yield "ok", f"{named} can be read"


def _clock(settings: AgentSettings) -> Results:
    # With no mode set in it, a struct timex only reads.
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) == _CLOCK_UNSYNCHRONISED:
        yield "warning", f"the clock is not synchronised: {_SET_THE_CLOCK}"
    else:
        yield "ok", "the clock is synchronised"


def _collectors(settings: AgentSettings) -> Results:
    probes = probe_collectors(settings.uplink, settings.state_dir)
    for probe in probes:
        if probe.problem:
            yield "failed" if all(one.problem for one in probes) else "warning", f"{probe.address}: {probe.problem}"
            continue
        yield "ok", f"{probe.address} takes this agent as {probe.name}, {probe.round_trip * 1000:.0f} ms away"
        if abs(probe.clock_offset) > CLOCK_TOLERANCE:
            side = "behind" if probe.clock_offset > 0 else "ahead of"
            offset = f"this clock is {abs(probe.clock_offset):,.1f} s {side} that of {probe.address}"
            yield "warning", f"{offset}, which corrects for it: {_SET_THE_CLOCK}"
