"""Reads fastnetmon.conf as FastNetMon does, and keeps account of what becomes of each key."""

from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, TypeVar

from floodline_common.errors import FloodlineError

T = TypeVar("T")

MAX_BYTES = 4 << 20

# Why a key that nothing asked for is not carried over. The first pattern that fits gives the reason.
_REASONS = {
    "prometheus*": "the collector always serves /metrics, with names of its own",
    "redis_* mongodb_* influxdb* graphite* clickhouse* kafka_*": "there is no such output: use /metrics or a webhook",
    "logging*": "both programs log to the journal",
    "disable_usage_report": "Floodline reports no usage",
    "*ban_for_flows *threshold_flows *ban_for_tcp_* *ban_for_udp_* *ban_for_icmp_* *threshold_tcp_* *threshold_udp_*"
    " *threshold_icmp_*": "a minimum is in packets or bits a second of the attack's own traffic, whatever its protocol",
    "average_calculation_time* speed_calculation_delay check_period": (
        "a minimum is held against single seconds, so the same number is reached sooner"
    ),
    "process_incoming_traffic process_outgoing_traffic": "both ways are watched, and only inbound floods are banned",
    "mirror_af_packet_custom_sampling_rate netmap_sampling_ratio pfring_sampling_ratio": (
        "a mirror counts as unsampled: if yours is sampled, divide the minimums by its rate"
    ),
    "mirror_* *xdp* netmap_* af_packet_* afpacket_* *pf*ring* *snabb* *_read_packet_length_from_ip_header": (
        "capture uses AF_PACKET and tunes itself"
    ),
    "notify_script_pass_details": "the script always gets the summary lines with `ban`",
    "enable_subnet_counters": "prefixes are always watched",
    "enable_connection_tracking": "connections are always followed",
    "dump_* ban_details_records_count *attack*_dumps*": "each incident keeps a capture of headers",
    "pid_path cli_stats_* enable_api sort_parameter max_ips_in_list": "`floodline top`, the page and the API stand in",
    "monitor_openvz_vps_ip_addresses": "list the containers' addresses in packets.protect",
    "gobgp_*_subnet* exabgp_*_subnet*": "only single addresses are blackholed; a prefix gets rules",
    "*_enable_ban *_ban_for_* *_threshold_*": "no hostgroup has that name",
}


class _Line(NamedTuple):
    number: int
    value: str


class Conf:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[str, list[_Line]] = defaultdict(list)
        self._asked: set[str] = set()
        self._dropped: dict[str, str] = {}
        # What the admin has to look at before arming.
        self.to_do: list[str] = []
        for number, line in enumerate(map(str.strip, _read(path).splitlines()), 1):
            key, *values = (part.strip() for part in line.split("="))
            if line and not line.startswith("#"):
                if len(values) == 1 and key:
                    self._lines[key].append(_Line(number, values[0]))
                else:
                    self._dropped[f"line {number}"] = "it is not one key, = and a value, so FastNetMon skips it too"
        if not self._lines.keys() & {"enable_ban", "ban_time", "networks_list_path", "threshold_pps", "interfaces"}:
            raise FloodlineError(f"{path}: not a fastnetmon.conf: it has no line such as `enable_ban = on`")

    def get(self, key: str, parse: Callable[[str], T], default: T) -> T:
        """The last value wins."""
        return [default, *self.get_all(key, parse, last_only=True)][-1]

    def get_all(self, key: str, parse: Callable[[str], T], *, last_only: bool = False) -> list[T]:
        self._asked.add(key)
        found = []
        for number, value in self._lines.get(key, [])[-1 if last_only else 0 :]:
            try:
                found += [parse(value)] if value else []
            except ValueError as error:
                cause = "only a whole line can be a comment" if "#" in value else error
                raise FloodlineError(f"{self.path}: line {number}: {key} = {value[:80]}: {cause}") from None
        return found

    def is_on(self, key: str, default: bool = False) -> bool:
        return self.get(key, _switch, default)

    def has_on(self, patterns: str) -> bool:
        """Whether any such switch is on. That does not count as carrying it over."""
        return any(lines[-1].value == "on" for key, lines in self._lines.items() if _fits(key, patterns))

    def drop(self, patterns: str, reason: str) -> None:
        self._dropped |= {key: reason for key in self._lines if _fits(key, patterns)}

    def not_carried(self) -> dict[str, list[str]]:
        """The keys, by reason."""
        by_reason = defaultdict(list)
        for key, reason in self._dropped.items():
            by_reason[reason].append(key)
        for key in self._lines:
            if key not in self._asked and key not in self._dropped:
                reasons = (reason for patterns, reason in _REASONS.items() if _fits(key, patterns))
                by_reason[next(reasons, "Floodline does not know this key")].append(key)
        return by_reason


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise ValueError("must be a whole number")
    return int(text)


def items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _switch(text: str) -> bool:
    if text != "on" and text.lower() != "off":
        raise ValueError("write on or off: FastNetMon takes any other spelling for off")
    return text == "on"


def _fits(key: str, patterns: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns.split())


def _read(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FloodlineError(f"{path}: {error.strerror}") from None
    if len(text) > MAX_BYTES:
        raise FloodlineError(f"{path}: larger than {MAX_BYTES >> 20} MB")
    if "\0" in text:
        raise FloodlineError(f"{path}: not UTF-8 text")
    return text
