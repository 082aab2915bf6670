"""A flood of requests in words and as JSON. Paths and user agents are strangers' text."""

from collections.abc import Iterable, Iterator
from typing import Any

from floodline_collector.model.http_flood import HttpFlood
from floodline_common.text import count_of, printable
from floodline_proto.v1.packets_pb2 import Share

_LONGEST_IN_A_HEADLINE = 40
_WORTH_SHOWING = 0.02


def http_summary(flood: HttpFlood) -> dict[str, Any]:
    fingerprint, usual = flood.fingerprint, flood.usual_requests_per_second
    lists = ("paths", "clients", "user_agents", "methods", "statuses")
    return {
        "requests_per_second": round(flood.requests_per_second),
        "usual_requests_per_second": usual if usual is None else round(usual, 2),
        "sites": list(flood.sites),
        **{
            name: [{"name": one.name, "share": round(one.share, 4)} for one in getattr(fingerprint, name)]
            for name in lists
        },
        "client_count": fingerprint.client_count,
        "cache_busting_share": round(fingerprint.cache_busting, 4),
        "proxies": list(fingerprint.proxies),
        "score": round(flood.score, 2),
    }


def http_opening(flood: HttpFlood) -> str:
    """For a headline, which goes to chats and pagers too."""
    fingerprint = flood.fingerprint
    words = f"{float(f'{flood.requests_per_second:.2g}'):,.0f} requests a second"
    top = fingerprint.paths[0] if fingerprint.paths else Share()
    if top.share >= 0.5 and _is_plain(top.name):
        words += " for random paths" if top.name == "/*" else f" for {top.name}"
    if fingerprint.client_count and not fingerprint.proxies:
        words += f" from {count_of(fingerprint.client_count, 'client')}"
    return words + " through a proxy" * bool(fingerprint.proxies)


def _is_plain(path: str) -> bool:
    """No link, mention or markup can be made of such a path."""
    letters = path.removesuffix("*").translate(dict.fromkeys(b"/-_.", "a"))
    is_short = len(path) <= _LONGEST_IN_A_HEADLINE and path.count(".") <= 1 and "." not in path.rpartition("/")[0]
    return is_short and path[:1] == "/" and "//" not in path and letters.isascii() and letters.isalnum()


def http_facts(flood: HttpFlood) -> Iterator[tuple[str, str]]:
    """A label and a text for each line that the page and the terminal show."""
    fingerprint, usual = flood.fingerprint, flood.usual_requests_per_second
    usually = "the log has no history" if usual is None else f"usually {usual:,.{2 if usual < 10 else 0}f}"
    yield "rate", f"{flood.requests_per_second:,.0f} requests a second at the peak; {usually}"
    if flood.sites:
        yield "sites", ", ".join(flood.sites)
    yield "paths", _shares(fingerprint.paths)
    if fingerprint.cache_busting >= 0.5:
        yield "queries", f"{fingerprint.cache_busting:.0%} are new each time, so no cache can answer them"
    if fingerprint.clients:
        heaviest = ", ".join(f"{printable(one.name)} {one.share:.1%}" for one in fingerprint.clients[:5])
        yield "clients", f"{fingerprint.client_count:,}; {heaviest}"
    if fingerprint.proxies:
        yield "through", printable(", ".join(fingerprint.proxies))
    yield "agents", _shares(fingerprint.user_agents[:3], "; ")
    yield "methods", _shares(fingerprint.methods)
    size = f"; {fingerprint.answer_size:,.0f} bytes on average" if fingerprint.answer_size else ""
    yield "answers", _shares(fingerprint.statuses) + size
    yield "vote", f"flood {flood.score:.2f}, by the requests forest on {', '.join(flood.hosts)}"


def _shares(shares: Iterable[Share], between: str = ", ") -> str:
    shown = (f"{printable(one.name)} {one.share:.0%}" for one in shares if one.share >= _WORTH_SHOWING)
    return between.join(shown) or "none stands out"
