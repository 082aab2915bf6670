"""What each of FastNetMon's keys becomes."""

from collections import defaultdict
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any

from floodline_collector.fastnetmon.conf import Conf, items, whole_number
from floodline_collector.mitigation.policy import Address, Network
from floodline_collector.mitigation.script_check import why_it_cannot_run
from floodline_collector.mitigation.settings import ExabgpSettings, GobgpSettings
from floodline_common.networks import PRIVATE_NETWORKS
from floodline_common.networks_list import read_networks
from floodline_common.times import DAY

Table = dict[str, Any]

_CAPTURES = ("mirror_afpacket", "mirror_afxdp", "mirror_netmap", "pcap", "mirror")
_WELL_KNOWN = {"blackhole": "65535:666", "no-export": "65535:65281", "no-advertise": "65535:65282"}
_LONGEST_BAN = 365 * DAY
_PROTOCOLS = ("tcp_", "udp_", "icmp_")
# The end of a switch's name and of its threshold's, with our key and its unit.
_THRESHOLDS = (("pps", "pps", "min_packets_per_second", 1), ("bandwidth", "mbps", "min_bits_per_second", 10**6))
# What FastNetMon takes where a key is absent.
_SCRIPT = Path("/usr/local/bin/notify_about_attack.sh")
_GOBGP_COMMUNITIES = ["65001:666"]
_SPEAKER_ITSELF = ip_address("0.0.0.0")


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
    # The files may have been copied from another machine, and Debian's package leaves empty ones on this.
    there = [path for path in (named, conf.path.with_name(named.name)) if path.exists()]
    if not there:
        conf.drop(key, f"{named} does not exist")
    for path in there:
        if networks := read_networks(path):
            if path != named:
                conf.to_do.append(f"{named} is missing or empty, so {path} was read in its place.")
            return list(dict.fromkeys(networks))
    return []


def _capture(conf: Conf, has_flows: bool) -> Table:
    if [key for key in _CAPTURES if conf.is_on(key)]:
        listed: list[str] = conf.get("interfaces", items, [])
        names = [name.removeprefix("netmap:").removeprefix("zc:") for name in listed]
        return {"interfaces": None if "any" in names else names}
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
    if fallback > 1:
        conf.to_do.append(
            "flows.default_sampling_rate is also taken for NetFlow v5 that states no rate, which FastNetMon counts as"
            " unsampled. Give such a router a rate of 1 in flows.sampling_rates."
        )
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
    may_blackhole = not speakers or any(conf.is_on(f"{name}_announce_host", True) for name in speakers)
    general, policies = _policy(conf, "", may_blackhole), []
    by_group = {name: _policy(conf, f"{name}_", may_blackhole) for name in groups}
    banned = [network for name, members in groups.items() if by_group[name] for network in members]
    for name, members in groups.items():
        if by_group[name]:
            policies.append({"networks": members, **by_group[name]})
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
        **(general or {"actions": []}),
        "duration": f"{duration}s",
        **speakers,
        "policy": policies,
    }


def _policy(conf: Conf, prefix: str, may_blackhole: bool) -> Table:
    """Empty where FastNetMon would ban nothing. A host group inherits no key."""
    if not conf.is_on(f"{prefix}enable_ban"):
        conf.drop(f"{prefix}ban_for_* {prefix}threshold_*", f"{prefix}enable_ban is off")
        return {}
    minimums = {}
    for switch, threshold, key, unit in _THRESHOLDS:
        if (number := _threshold(conf, prefix, switch, threshold)) is not None:
            minimums[key] = max(number * unit, 1)
    if not minimums:
        if not conf.has_on(f"{prefix}ban_for_*"):
            return {}
        conf.to_do.append(
            f"Of the keys {prefix}threshold_*, none that is on holds for all packets, so nothing is blackholed there"
            ' until you set a minimum and add "blackhole" to actions.'
        )
    return {"actions": ["filter", "blackhole"] if minimums and may_blackhole else ["filter"], **minimums}


def _threshold(conf: Conf, prefix: str, switch: str, threshold: str) -> int | None:
    """That for all traffic. Failing it, the highest of those by protocol, if TCP and UDP both have one."""
    switches, thresholds = f"{prefix}ban_for_", f"{prefix}threshold_"
    if conf.is_on(switches + switch):
        return conf.get(thresholds + threshold, whole_number, 0)
    conf.drop(thresholds + threshold, f"{switches}{switch} is off")
    if not (conf.has_on(f"{switches}tcp_{switch}") and conf.has_on(f"{switches}udp_{switch}")):
        return None
    on = [protocol for protocol in _PROTOCOLS if conf.is_on(switches + protocol + switch)]
    highest = max(conf.get(thresholds + protocol + threshold, whole_number, 0) for protocol in on)
    conf.to_do.append(f"The highest of {thresholds}*_{threshold}, {highest}, is now the minimum for every protocol.")
    return highest


def _hook(conf: Conf) -> str | None:
    if (script := conf.get("notify_script_path", Path, _SCRIPT if _SCRIPT.exists() else None)) is None:
        return None
    if fault := why_it_cannot_run(script := conf.path.absolute().parent / script):
        conf.drop("notify_script_path", fault)
        return None
    conf.to_do.append(f"{script} will not run as root. Try it with `floodline bans trial`.")
    return str(script)


def _speakers(conf: Conf) -> Table:
    sections: Table = {}
    for name, section in (("gobgp", _gobgp), ("exabgp", _exabgp)):
        if not conf.is_on(name):
            conf.drop(f"{name}_*", f"{name} is off")
            continue
        if not conf.is_on(f"{name}_announce_host"):
            conf.to_do.append(
                f'{name}_announce_host is not on, but where actions has "blackhole", Floodline announces single'
                " addresses through each speaker."
            )
        sections[name] = section(conf)
    return sections


def _gobgp(conf: Conf) -> Table:
    def next_hop(newer: str, older: str, default: Address) -> Address:
        """The newer key counts unless it is zero."""
        hop, fallback = conf.get(newer, ip_address, _SPEAKER_ITSELF), conf.get(older, ip_address, default)
        return fallback if hop.is_unspecified else hop

    defaults = GobgpSettings()
    return {
        "address": defaults.address,
        "next_hop": next_hop("gobgp_next_hop_host_ipv4", "gobgp_next_hop", _SPEAKER_ITSELF),
        "next_hop_ipv6": next_hop("gobgp_next_hop_host_ipv6", "gobgp_next_hop_ipv6", defaults.next_hop_ipv6),
        "communities": conf.get("gobgp_community_host", _communities, _GOBGP_COMMUNITIES),
        "communities_ipv6": conf.get("gobgp_community_host_ipv6", _communities, _GOBGP_COMMUNITIES),
    }


def _exabgp(conf: Conf) -> Table:
    conf.drop("exabgp_command_pipe", "it carries no answers, so ExaBGP's own pipes in /run/exabgp are used")
    conf.to_do.append("Let the collector use ExaBGP's pipes, as mitigate.md shows.")
    general = conf.get("exabgp_community", _communities, None)
    return {
        "pipe": ExabgpSettings().pipe,
        "next_hop": conf.get("exabgp_next_hop", _exabgp_next_hop, None),
        "communities": conf.get("exabgp_community_host", _communities, general),
        "flowspec": conf.is_on("exabgp_flow_spec_announces") or None,
    }


def _exabgp_next_hop(text: str) -> Address:
    return _SPEAKER_ITSELF if text == "self" else ip_address(text)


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
