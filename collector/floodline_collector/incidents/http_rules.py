"""The rules to offer against a flood of requests, and why there is none. Floodline applies none of them."""

from dataclasses import dataclass
from ipaddress import ip_address, ip_network

from floodline_collector.incidents import http_syntax
from floodline_collector.model.http_flood import HttpFlood
from floodline_proto.v1.requests_pb2 import RequestFingerprint, RequestMatch

MOST_NORMAL, LEAST_ATTACK = 0.01, 0.5
_ALL_BUT = 0.95
_LONGEST_NAME = 300
_TITLES = {
    "nginx": "nginx",
    "haproxy": "HAProxy",
    "cloudflare": "Cloudflare",
    "nftables": "nftables",
    "crowdsec": "CrowdSec",
}


@dataclass(frozen=True)
class HttpRule:
    # Of the flood's requests, and of the site's earlier ones; None if the log has none.
    attack_share: float
    normal_share: float | None
    # How many addresses it lists. One that lists none goes by the request.
    clients: int
    nginx: str
    haproxy: str
    cloudflare: str | None
    nftables: str | None
    crowdsec: str | None

    @property
    def forms(self) -> list[tuple[str, str]]:
        return [(title, text) for name, title in _TITLES.items() if (text := getattr(self, name))]

    @property
    def summary(self) -> str:
        what = f"By address, {self.clients:,} listed" if self.clients else "By request"
        if self.normal_share is None:
            return f"{what}: matches {self.attack_share:.1%} of the flood; the log has no earlier requests to try it on"
        return f"{what}: matches {self.attack_share:.1%} of the flood and {self.normal_share:.1%} of earlier requests"


def suggest_http_rules(flood: HttpFlood) -> tuple[list[HttpRule], list[str]]:
    """The safe rules, the best first, and sentences on what is missing."""
    fingerprint = flood.fingerprint
    weighed = [_weigh(match, fingerprint) for match in fingerprint.matches]
    rules = sorted((one for one in weighed if isinstance(one, HttpRule)), key=_rank)
    remarks = [one for one in weighed if isinstance(one, str)]
    if fingerprint.proxies:
        remarks.append(
            f"The flood comes through {', '.join(_addresses(fingerprint.proxies[:3]))}, which may carry other clients'"
            " requests too, so no rule names such an address. To see who is behind your own proxy, have it send"
            " X-Forwarded-For, log that, and name it in trusted_proxies under [logs], or with --trusted-proxy."
        )
    if not weighed:
        remarks.append("There is no rule to offer: its requests have nothing in common, and no client sends many.")
    return rules, remarks


def is_behind_proxy(flood: HttpFlood) -> bool:
    fingerprint = flood.fingerprint
    return bool(fingerprint.proxies or fingerprint.trusted_proxies)


def _rank(rule: HttpRule) -> tuple[bool, float, bool]:
    """Untried, a rule by request may take in honest visitors. Otherwise it is the better: it holds for new bots."""
    untried = 0 if rule.clients else 1
    return rule.attack_share < _ALL_BUT, untried if rule.normal_share is None else rule.normal_share, bool(rule.clients)


def _weigh(match: RequestMatch, fingerprint: RequestFingerprint) -> HttpRule | str:
    normal_share = match.normal_share if match.HasField("normal_share") else None
    what = "by address" if match.clients else "by request"
    try:
        rule = _parsed(match, fingerprint)
    except ValueError:
        return f"There is no rule {what}: the agent's was not sound."
    if (normal_share or 0) > MOST_NORMAL:
        return f"There is no safe rule {what}: the narrowest would refuse {normal_share:.1%} of earlier requests too."
    if match.attack_share < LEAST_ATTACK:
        return f"There is no rule {what}: it would stop only {match.attack_share:.0%} of the flood."
    return HttpRule(
        min(match.attack_share, 1),
        normal_share,
        len(rule.clients),
        http_syntax.nginx(rule),
        http_syntax.haproxy(rule),
        http_syntax.cloudflare(rule),
        http_syntax.nftables(rule),
        http_syntax.crowdsec(rule),
    )


def _parsed(match: RequestMatch, fingerprint: RequestFingerprint) -> http_syntax.Rule:
    """One with a bad part is refused whole, as mending could widen it."""
    names = [match.host, match.parameter, *match.methods, *match.paths, *match.user_agents]
    is_narrow = match.clients or match.paths or match.user_agents or match.parameter or match.query > match.QUERY_NONE
    # An IPv6 zone may hold any text at all.
    has_zone = "%" in "".join([*match.clients, *fingerprint.trusted_proxies])
    is_known = match.query in RequestMatch.Query.values()
    if not is_narrow or not is_known or has_zone or "*" in names or max(map(len, names)) > _LONGEST_NAME:
        raise ValueError("no rule")
    trusted = [ip_network(text) for text in fingerprint.trusted_proxies] if match.clients else []
    return http_syntax.Rule(match, [ip_address(client) for client in match.clients], trusted)


def _addresses(texts: list[str]) -> list[str]:
    return [text for text in texts if text.replace(".", "").replace(":", "").isalnum()]
