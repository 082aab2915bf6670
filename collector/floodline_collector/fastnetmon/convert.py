"""What each of FastNetMon's keys becomes."""

from collections import defaultdict
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from floodline_collector.fastnetmon.conf import Conf, items, whole_number
from floodline_collector.mitigation.policy import Network
from floodline_collector.mitigation.script_check import why_it_cannot_run
from floodline_collector.mitigation.settings import ExabgpSettings, GobgpSettings
from floodline_common.networks import PRIVATE_NETWORKS
from floodline_common.networks_list import read_networks
from floodline_common.times import DAY

Table = dict[str, Any]

_CAPTURES = ("mirror_afpacket", "mirror_afxdp", "mirror_netmap", "pcap", "mirror")
_WELL_KNOWN = {"blackhole": "65535:666", "no-export": "65535:65281", "no-advertise": "65535:65282"}
_LONGEST_BAN = 365 * DAY


def convert(conf: Conf, exporters: list[Network]) -> tuple[Table, Table]:
    """The agent's config and the collector's, as TOML would load them."""
    networks = _listed(conf, "networks_list_path", "/etc/networks_list")
    if not networks:
        conf.to_do.append(
            "No networks are listed, so the agent protects its own addresses. Arming needs bans.networks."
        )
    elif conf.is_on("monitor_local_ip_addresses", True):
        conf.drop("monitor_local_ip_addresses", "add the machine's own addresses to packets.protect if you want them")
    conf.is_on("monitor_local_ip_addresses")
    flows = _flows(conf, exporters, networks)
    agent = {
        "state_dir": "/var/lib/floodline-agent",
        "capture": _capture(conf, bool(flows)),
        "packets": {"protect": networks or None},
        "flows": flows,
    }
    groups: dict[str, list[Network]] = defaultdict(list)
    for name, members in conf.get_all("hostgroup", _host_group):
        groups[name] += members
    services = [{"name": name, "networks": members} for name, members in groups.items()]
    return agent, {"state_dir": "/var/lib/floodline", "service": services, "bans": _bans(conf, networks, groups)}


def _listed(conf: Conf, key: str, default: str) -> list[Network]:
    named = conf.path.parent / conf.get(key, str, default)
    # The files may have been copied from another machine.
    path = next((path for path in (named, conf.path.with_name(named.name)) if path.exists()), None)
    if path is None:
        conf.drop(key, f"{named} does not exist")
    elif path != named:
        conf.to_do.append(f"{named} does not exist, so {path} was read in its place.")
    return list(dict.fromkeys(read_networks(path))) if path else []


def _capture(conf: Conf, has_flows: bool) -> Table:
    if [key for key in _CAPTURES if conf.is_on(key)]:
        return {"interfaces": [name.removeprefix("netmap:") for name in conf.get("interfaces", items, [])] or None}
    conf.drop("interfaces", "no capture is on")
    if not has_flows:
        conf.to_do.append("Neither capture nor flows are on, so the agent watches this machine's own interfaces.")
    return {"enabled": False} if has_flows else {}


def _flows(conf: Conf, exporters: list[Network], networks: list[Network]) -> Table:
    listen: list[str] = []
    for kind, default_port in (("netflow", 2055), ("sflow", 6343)):
        if conf.is_on(kind):
            host = conf.get(f"{kind}_host", ip_address, ip_address(0))
            start = "" if host.is_unspecified else f"{host}:" if host.version == 4 else f"[{host}]:"
            listen += [f"{start}{port}" for port in conf.get(f"{kind}_port", _ports, [default_port])]
        else:
            conf.drop(f"{kind}_*", f"{kind} is off")
    if not listen:
        return {}
    if not exporters:
        conf.to_do.append(
            "FastNetMon takes flows from anybody. flows.exporters now allows private addresses and your own networks:"
            " narrow it to your routers, since forged flows could set off a ban."
        )
    fallback = conf.get("netflow_sampling_ratio", _sampling_rate, 1) if conf.is_on("netflow") else 1
    return {
        "listen": list(dict.fromkeys(listen)),
        "exporters": exporters or list(dict.fromkeys([ip_network("127.0.0.1"), *PRIVATE_NETWORKS, *networks])),
        "default_sampling_rate": fallback if fallback > 1 else None,
    }


def _bans(conf: Conf, networks: list[Network], groups: dict[str, list[Network]]) -> Table:
    speakers = _speakers(conf)
    announces_ipv6 = conf.is_on("gobgp_announce_host_ipv6") if "gobgp" in speakers else not speakers
    if not (conf.is_on("enable_ban_ipv6") and announces_ipv6) and any(network.version == 6 for network in networks):
        conf.to_do.append("FastNetMon bans or announces no IPv6 address here, so bans.networks has only IPv4.")
        networks = [network for network in networks if network.version == 4]
    never = _listed(conf, "white_list_path", "/etc/networks_whitelist")
    general, policies = _minimums(conf, ""), []
    by_group = {name: _minimums(conf, f"{name}_") for name in groups}
    banned = [network for name, members in groups.items() if by_group[name] for network in members]
    for name, members in groups.items():
        if by_group[name]:
            policies.append(
                {"networks": members, "actions": None if general else ["filter", "blackhole"], **by_group[name]}
            )
        elif any(member.overlaps(other) for member in members for other in banned):
            policies.append({"networks": members, "actions": []})
        else:
            never += members
    if not general:
        conf.to_do.append("FastNetMon bans nothing outside host groups here, so bans.actions is empty.")
    if not conf.is_on("unban_only_if_attack_finished", True):
        conf.drop("unban_only_if_attack_finished", "a ban is always kept while its flood is still seen")
    if not 0 < (duration := conf.get("ban_time", whole_number, 1800)) <= _LONGEST_BAN:
        conf.to_do.append("A ban lasts at most a year, which bans.duration now is.")
        duration = int(_LONGEST_BAN)
    return {
        "armed": False,
        "hook": _hook(conf),
        "networks": networks,
        "never": never or None,
        "actions": None if general else [],
        **general,
        "duration": f"{duration}s",
        **speakers,
        "policy": policies,
    }


def _minimums(conf: Conf, prefix: str) -> Table:
    """Empty where FastNetMon would ban nothing. A host group inherits no key."""
    found = {}
    is_enabled = conf.is_on(f"{prefix}enable_ban")
    for switch, threshold, key, unit in (
        ("ban_for_pps", "threshold_pps", "min_packets_per_second", 1),
        ("ban_for_bandwidth", "threshold_mbps", "min_bits_per_second", 10**6),
    ):
        if conf.is_on(prefix + switch) and is_enabled:
            found[key] = max(conf.get(prefix + threshold, whole_number, 0) * unit, 1)
        else:
            conf.drop(prefix + threshold, f"{prefix}{switch if is_enabled else 'enable_ban'} is off")
    return found


def _hook(conf: Conf) -> str | None:
    if (script := conf.get("notify_script_path", Path, None)) is None:
        return None
    if fault := why_it_cannot_run(script := conf.path.absolute().parent / script):
        conf.drop("notify_script_path", fault)
        return None
    conf.to_do.append(f"{script} will not run as root. Try it with `floodline bans trial`.")
    return str(script)


def _speakers(conf: Conf) -> Table:
    sections: Table = {}
    for name in ("gobgp", "exabgp"):
        if not conf.is_on(name):
            conf.drop(f"{name}_*", f"{name} is off")
            continue
        if not conf.is_on(f"{name}_announce_host"):
            conf.to_do.append(f"{name}_announce_host is off, but once armed Floodline announces single addresses.")
        general = conf.get(f"{name}_community", _communities, None)
        sections[name] = {
            "next_hop": conf.get(f"{name}_next_hop", ip_address, None),
            "communities": conf.get(f"{name}_community_host", _communities, general),
        }
    if "gobgp" in sections:
        sections["gobgp"] |= {
            "next_hop_ipv6": conf.get("gobgp_next_hop_ipv6", ip_address, None),
            "communities_ipv6": conf.get("gobgp_community_host_ipv6", _communities, None),
            "address": GobgpSettings().address,
        }
    if "exabgp" in sections:
        sections["exabgp"]["pipe"] = ExabgpSettings().pipe
        conf.drop("exabgp_command_pipe", "it carries no answers, so ExaBGP's own pipes in /run/exabgp are used")
        conf.to_do.append("Let the collector use ExaBGP's pipes, as mitigate.md shows.")
    return sections


def _host_group(text: str) -> tuple[str, list[Network]]:
    name, _, members = text.partition(":")
    if not items(members):
        raise ValueError("must be NAME:NETWORK,NETWORK")
    return name.strip(), [ip_network(member, strict=False) for member in items(members)]


def _communities(text: str) -> list[str]:
    return [_WELL_KNOWN.get(word, word) for word in text.strip("[]").replace(",", " ").lower().split()]


def _ports(text: str) -> list[int]:
    if not all(0 < port <= 0xFFFF for port in map(whole_number, items(text))):
        raise ValueError("a port is from 1 to 65535")
    return list(map(int, items(text)))


def _sampling_rate(text: str) -> int:
    if (rate := whole_number(text)) > 1 << 24:
        raise ValueError("no exporter samples as rarely as that")
    return rate
