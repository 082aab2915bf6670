"""The traffic of a subject and a range as one document, for the command, the API and the page alike."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from floodline_collector.model.service import network_name, typed_network
from floodline_collector.store import Store
from floodline_collector.store.traffic import ALL_SHARDS, PREFIX_SHARD, Link
from floodline_collector.traffic import link_use
from floodline_collector.traffic.history import History, Series, Subject
from floodline_collector.traffic.rows import add_up, inside, name_of, network_parts, shards_of
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY, HOUR, format_time
from floodline_proto.traffic import ADDRESS, BITS, IN, LINK, OUT, PACKETS, PREFIX, PROTOCOLS, Rows

Document = dict[str, Any]
Ranking = Literal["bits", "in", "out", "packets", "peak"]
RANKINGS: tuple[Ranking, ...] = get_args(Ranking)
TOP, MOST_TOP = 20, 1000
MOST_LINKS = 100
PERCENTILE_DAYS = 31
"""In a list of links, the 95th percentile covers no more than the range's last days. One link's covers all of it."""

# In the order of a row's directions and measures.
RATES = tuple(f"{way}_{unit}_per_second" for way in ("in", "out") for unit in ("packets", "bits"))


class UnknownLink(FloodlineError):
    pass


def find_subject(store: Store, target: str | None = None, link: str | None = None) -> Subject:
    if target and link:
        raise FloodlineError("name an address or a link, not both")
    if link:
        links = store.traffic.links()
        if found := next((one for one in links if one.name == link), None):
            return found
        raise UnknownLink(f"no link is named {link}; there are: {', '.join(one.name for one in links[:10]) or 'none'}")
    try:
        return typed_network(target) if target else None
    except ValueError as error:
        raise FloodlineError(str(error)) from None


def subject_name(subject: Subject) -> str | None:
    if subject is None or isinstance(subject, Link):
        return subject and subject.name
    return network_name(subject)


@dataclass(frozen=True)
class TrafficReport:
    subject: Subject
    series: Series
    # See `History.usual`.
    usual: NDArray[np.float64] | None
    summary: Document | None
    top: list[Document]
    prefixes: list[Document]
    links: list[Document]
    # How many there are of each, listed or not.
    counts: dict[str, int]

    def document(self) -> Document:
        series, starts = self.series, self.series.starts.tolist()
        points = [
            {"start": format_time(start), "seconds": round(seconds), **rates, "protocols": protocols}
            for start, seconds, rates, protocols in zip(
                starts,
                series.rows["seconds"].tolist(),
                _rates(series.rows, series.rows["seconds"]),
                _by_protocol(series.rows, series.rows["seconds"]),
                strict=True,
            )
        ]
        return {
            "link" if isinstance(self.subject, Link) else "target": subject_name(self.subject),
            "start": format_time(series.window.start),
            "end": format_time(series.window.end),
            "step": series.window.step,
            "from_addresses": series.from_addresses,
            "summary": self.summary,
            "points": points,
            "top": self.top,
            "prefixes": self.prefixes,
            "links": self.links,
            "counts": self.counts,
        }


def traffic_report(
    store: Store, subject: Subject, start: float, end: float, by: Ranking = "bits", limit: int = TOP
) -> TrafficReport:
    with store.database.snapshot():
        history = History(store)
        series = history.series(subject, start, end)
        usual, window, seconds = history.usual(subject, series), series.window, series.watched_seconds
        whole, _ = add_up(series.rows, np.zeros(len(series.rows)), side_by_side=False)
        if subject is None:
            rows = history.sums(window, ALL_SHARDS)
        elif isinstance(subject, Link) or subject.num_addresses == 1:
            rows = whole
        else:
            rows = history.sums(window, [*shards_of(subject), PREFIX_SHARD])
            is_narrower = (rows["kind"] == ADDRESS) | (rows["length"] > network_parts(subject)[2])
            rows = rows.compress(inside(rows, subject) & is_narrower)
        addresses, prefixes, links = (rows.compress(rows["kind"] == kind) for kind in (ADDRESS, PREFIX, LINK))
        since = window.start if subject else max(window.start, min(window.end, _end(history)) - PERCENTILE_DAYS * DAY)
        return TrafficReport(
            subject,
            series,
            usual,
            summary=_summary(whole, seconds, _usual_then(usual, series)) if len(whole) else None,
            top=_listed("address", _ranked(addresses, by, limit), seconds),
            prefixes=_listed("prefix", _ranked(prefixes, by, limit), seconds),
            links=_links(store, _ranked(links, by, min(limit, MOST_LINKS)), since, window.end),
            counts={"addresses": len(addresses), "prefixes": len(prefixes), "links": len(links)},
        )


def _end(history: History) -> int:
    return history.extent[1] if history.extent else 0


def _ranked(rows: Rows, by: Ranking, limit: int) -> Rows:
    sums = rows["sums"].sum(axis=3)
    sizes = {
        "bits": sums[:, :, BITS].sum(axis=1),
        "in": sums[:, IN, BITS],
        "out": sums[:, OUT, BITS],
        "packets": sums[:, :, PACKETS].sum(axis=1),
        "peak": rows["peaks"][:, :, BITS].max(axis=1),
    }
    return rows.take(np.lexsort((rows["lo"], rows["hi"], -sizes[by]))[:limit])


def _rates(rows: Rows, seconds: NDArray[np.floating] | float) -> list[Document]:
    """Means, with the busiest second beside them."""
    means = _means(rows, seconds).sum(axis=3).reshape(-1, len(RATES))
    # A peak is never below its mean, though packets that came out of order count in no peak.
    peaks = np.maximum(rows["peaks"].reshape(-1, len(RATES)), means)
    names = (*RATES, *(f"peak_{name}" for name in RATES))
    return [dict(zip(names, values, strict=True)) for values in np.hstack((means, peaks)).round(2).tolist()]


def _by_protocol(rows: Rows, seconds: NDArray[np.floating] | float) -> list[Document]:
    means = _means(rows, seconds).reshape(-1, len(RATES), len(PROTOCOLS)).transpose(0, 2, 1).round(2).tolist()
    return [
        {name: dict(zip(RATES, rates, strict=True)) for name, rates in zip(PROTOCOLS, row, strict=True) if any(rates)}
        for row in means
    ]


def _means(rows: Rows, seconds: NDArray[np.floating] | float) -> NDArray[np.float64]:
    means: NDArray[np.float64] = rows["sums"].astype(np.float64) / np.maximum(seconds, 1).reshape(-1, 1, 1, 1)
    return means


def _volumes(row: np.void) -> Document:
    (in_packets, in_bits), (out_packets, out_bits) = row["sums"].sum(axis=2, dtype=np.float64).tolist()
    amounts = {"in_bytes": in_bits / 8, "out_bytes": out_bits / 8, "in_packets": in_packets, "out_packets": out_packets}
    return {name: round(amount) for name, amount in amounts.items()}


def _usual_then(usual: NDArray[np.float64] | None, series: Series) -> list[float | None]:
    """RATES, over the same hours of the day as the series."""
    if usual is not None:
        rates = (usual if series.window.step > HOUR else usual[series.starts % DAY // HOUR]).reshape(-1, len(RATES))
        if len(rates := rates[~np.isnan(rates[:, 0])]):
            return list(rates.mean(axis=0).round(2).tolist())
    return [None] * len(RATES)


def _summary(whole: Rows, seconds: float, usual_rates: list[float | None]) -> Document:
    return {
        "seconds": round(seconds),
        **_rates(whole, seconds)[0],
        **{f"usual_{name}": rate for name, rate in zip(RATES, usual_rates, strict=True)},
        **_volumes(whole[0]),
        "protocols": _by_protocol(whole, seconds)[0],
    }


def _listed(kind: str, rows: Rows, seconds: float) -> list[Document]:
    return [
        {kind: name_of(row), **rates, **_volumes(row)} for row, rates in zip(rows, _rates(rows, seconds), strict=True)
    ]


def _links(store: Store, rows: Rows, start: int, end: int) -> list[Document]:
    known, ids = {link.id: link for link in store.traffic.links()} if len(rows) else {}, rows["lo"].tolist()
    billed = link_use.percentiles(store, ids, start, end)
    return [
        {
            "link": known[link].name,
            "capacity_bits_per_second": known[link].bits_per_second or None,
            **rates,
            "p95_in_bits_per_second": round(billed[link].in_bits_per_second) if link in billed else None,
            "p95_out_bits_per_second": round(billed[link].out_bits_per_second) if link in billed else None,
            "p95_since": format_time(start),
            **_volumes(row),
        }
        for link, row, rates in zip(ids, rows, _rates(rows, rows["seconds"]), strict=True)
        if link in known
    ]
