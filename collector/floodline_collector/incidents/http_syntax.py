"""One rule for requests, as nginx, HAProxy, Cloudflare, nftables and CrowdSec each take it.

An admin pastes these into a server's config or a root shell. A path or a user agent is a stranger's text, so it gets
there only as an escaped pattern, and an address only once it has been parsed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from floodline_proto.v1.requests_pb2 import RequestMatch

Address = IPv4Address | IPv6Address

_NO_AGENT = "-"
# How servers write a byte that is not plain.
_LOG_ESCAPE = re.compile(rb"\\x([0-9a-fA-F]{2})")
_LITERAL = frozenset(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 /_-,;:=@~")
_SPECIAL = frozenset(b".()+?*[]^|")
_QUERIES = {
    RequestMatch.QUERY_NONE: r"\??$",
    RequestMatch.QUERY_SOME: r"\?.",
    RequestMatch.QUERY_BARE: r"\?[^=]+$",
}
# nginx reads no word of over 4,096 bytes, and HAProxy no line of over 64 words.
_LONGEST_PATTERN, _WORDS_A_LINE = 3000, 50
_CLOUDFLARE_LONGEST = 4096
_BLOCKED_FOR = "1h"


@dataclass(frozen=True)
class Rule:
    match: RequestMatch
    clients: Sequence[Address]
    # The clients' addresses are those that these forward.
    trusted: Sequence[IPv4Network | IPv6Network]


def _bytes(name: str) -> bytes:
    """What the client sent, less the * that ends a prefix."""
    return _LOG_ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), name.removesuffix("*").encode())


def _literal(name: str) -> str:
    return "".join(
        chr(byte) if byte in _LITERAL else f"\\{chr(byte)}" if byte in _SPECIAL else f"\\x{byte:02x}"
        for byte in _bytes(name)
    )


def _whole(names: Iterable[str], rest: str = ".*") -> list[str]:
    return [_literal(name) + rest * name.endswith("*") for name in names]


def _agents(match: RequestMatch) -> list[str]:
    return ["-?" if agent == _NO_AGENT else _whole([agent])[0] for agent in match.user_agents]


def _query(match: RequestMatch) -> str:
    return rf"\?{_literal(match.parameter)}=" if match.parameter else _QUERIES.get(match.query, r"(\?|$)")


def _alternatives(patterns: Sequence[str]) -> Iterator[str]:
    """As few patterns as will each fit in one word."""
    some: list[str] = []
    for pattern in patterns:
        if some and sum(map(len, some)) + len(some) + len(pattern) > _LONGEST_PATTERN:
            yield f"({'|'.join(some)})"
            some = []
        some.append(pattern)
    if some:
        yield some[0] if len(some) == 1 else f"({'|'.join(some)})"


def _url_patterns(match: RequestMatch, start: str = "^") -> list[str]:
    if not (match.paths or match.query or match.parameter):
        return []
    return [start + paths + _query(match) for paths in _alternatives(_whole(match.paths, "[^?]*") or ["[^?]*"])]


def _exactly(patterns: Sequence[str]) -> list[str]:
    return [f"^{one}$" for one in _alternatives(patterns)]


def nginx(rule: Rule) -> str:
    """For a `server` block. nginx has no "and", so each test that holds adds a letter."""
    match = rule.match
    tests = {
        "$host": _exactly(_whole([match.host] if match.host else [])),
        "$request_method": _exactly(_whole(match.methods)),
        "$request_uri": _url_patterns(match),
        "$http_user_agent": _exactly(_agents(match)),
        "$http_referer": ["^-?$"] * match.no_referrer,
        "$remote_addr": _exactly(_whole(map(str, rule.clients))),
    }
    tests = {variable: patterns for variable, patterns in tests.items() if patterns}
    lines = [f"set_real_ip_from {network};" for network in rule.trusted]
    lines += ["real_ip_header X-Forwarded-For;", "real_ip_recursive on;"] * bool(rule.trusted)
    if len(tests) == 1:
        [(variable, patterns)] = tests.items()
        return "\n".join([*lines, *(f'if ({variable} ~ "{pattern}") {{ return 403; }}' for pattern in patterns)])
    lines.append('set $floodline "";')
    for letter, (variable, patterns) in zip("abcdef", tests.items(), strict=False):
        lines += [f'if ({variable} ~ "{one}") {{ set $floodline "${{floodline}}{letter}"; }}' for one in patterns]
    every = "".join(f"{letter}+" for letter in "abcdef"[: len(tests)])
    return "\n".join([*lines, f'if ($floodline ~ "^{every}$") {{ return 403; }}'])


def haproxy(rule: Rule) -> str:
    """For a `frontend`. A request that lacks a header matches no pattern of it."""
    match, clients = rule.match, list(map(str, rule.clients))
    tests = {
        "host": [f"req.hdr(host) -i -m reg '^{host}\\.?(:[0-9]+)?$'" for host in _whole([match.host]) if host],
        "method": [f"method -m reg '{one}'" for one in _exactly(_whole(match.methods))],
        "url": [f"pathq -m reg '{one}'" for one in _url_patterns(match)],
        "agent": [f"req.fhdr(user-agent) -m reg '{one}'" for one in _exactly(_agents(match))]
        + ["req.fhdr_cnt(user-agent) eq 0"] * (_NO_AGENT in match.user_agents),
        "no_referrer": ["req.fhdr_cnt(referer) eq 0", "req.fhdr(referer) -m reg '^-?$'"] * match.no_referrer,
        "client": [f"src {' '.join(some)}" for some in _in_lines(clients)],
    }
    lines = [f"acl floodline_{name} {test}" for name, own in tests.items() for test in own]
    conditions = [" ".join(f"floodline_{name}" for name, own in tests.items() if own)]
    if clients and rule.trusted:
        # Set as the source, the forwarded address would stay so for the connection's later requests.
        lines += [f"acl floodline_proxy src {' '.join(some)}" for some in _in_lines(list(map(str, rule.trusted)))]
        lines += [
            f"acl floodline_forwarded req.hdr_ip(x-forwarded-for,-1) {' '.join(one)}" for one in _in_lines(clients)
        ]
        conditions.append("floodline_proxy " + conditions[0].replace("floodline_client", "floodline_forwarded"))
    return "\n".join([*lines, *(f"http-request deny if {condition}" for condition in conditions)])


def _in_lines(words: Sequence[str]) -> Iterator[Sequence[str]]:
    return (words[first : first + _WORDS_A_LINE] for first in range(0, len(words), _WORDS_A_LINE))


def _quoted(name: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 else f"\\x{byte:02x}" for byte in _bytes(name))
    return '"' + "".join(f"\\{char}" if char in '"\\' else char for char in plain) + '"'


def _any_of(field: str, names: Sequence[str]) -> str:
    exact = [_quoted(name) for name in names if not name.endswith("*")]
    terms = [f"{field} eq {exact[0]}" if len(exact) == 1 else f"{field} in {{{' '.join(exact)}}}"] if exact else []
    terms += [f"starts_with({field}, {_quoted(name)})" for name in names if name.endswith("*")]
    return f"({' or '.join(terms)})" if len(terms) > 1 else "".join(terms)


def cloudflare(rule: Rule) -> str | None:
    """For a custom rule, with no regular expression, which the free plan lacks. None if it would be too long."""
    match, query = rule.match, "http.request.uri.query"
    queries = {
        RequestMatch.QUERY_NONE: f'{query} eq ""',
        RequestMatch.QUERY_SOME: f'{query} ne ""',
        RequestMatch.QUERY_BARE: f'{query} ne "" and not {query} contains "="',
    }
    terms = [
        _any_of("http.host", [match.host] if match.host else []),
        _any_of("http.request.method", match.methods),
        _any_of("http.request.uri.path", match.paths),
        _any_of(query, [f"{match.parameter}=*"]) if match.parameter else queries.get(match.query, ""),
        _any_of("http.user_agent", ["" if agent == _NO_AGENT else agent for agent in match.user_agents]),
        'http.referer eq ""' * match.no_referrer,
        f"ip.src in {{{' '.join(map(str, rule.clients))}}}" * bool(rule.clients),
    ]
    expression = " and ".join(filter(None, terms))
    return expression if len(expression) <= _CLOUDFLARE_LONGEST else None


def nftables(rule: Rule) -> str | None:
    """For any chain of an `inet` table. Behind a proxy, the clients' own packets never arrive."""
    by_family = {"ip": 4, "ip6": 6}
    listed = {family: [str(one) for one in rule.clients if one.version == n] for family, n in by_family.items()}
    lines = [f"{family} saddr {{ {', '.join(own)} }} counter drop" for family, own in listed.items() if own]
    return None if rule.trusted else "\n".join(lines) or None


def crowdsec(rule: Rule) -> str | None:
    """By way of a file, since the cscli of Debian 12 reads no standard input."""
    if not rule.clients:
        return None
    writing = f"""list=$(mktemp --suffix=.csv) && printf '%s\\n' value {" ".join(map(str, rule.clients))} > "$list\""""
    importing = f'cscli decisions import -i "$list" --duration {_BLOCKED_FOR} --reason http-flood'
    return f'{writing} && {importing}; rm -f "$list"'
