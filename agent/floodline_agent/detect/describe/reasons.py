"""The two or three facts behind a verdict, in an admin's words."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from floodline_agent.detect.measure.features.names import COLUMN
from floodline_agent.detect.measure.traffic_class import SEGMENTS, TrafficClass

MOST_REASONS = 3
_NOUNS = {
    TrafficClass.SYN: "SYNs",
    TrafficClass.SYN_ACK: "SYN-ACKs",
    TrafficClass.RESET: "resets",
    TrafficClass.TCP: "segments",
    TrafficClass.TCP_STREAM: "segments",
    TrafficClass.UDP: "datagrams",
    TrafficClass.UDP_STREAM: "datagrams",
    TrafficClass.REFLECTED: "replies",
    TrafficClass.FRAGMENT: "fragments",
    TrafficClass.GAME_QUERY: "queries",
    TrafficClass.DNS_QUERY: "queries",
    TrafficClass.WEB_REQUEST: "requests",
    TrafficClass.SLOW_REQUEST: "unfinished requests",
}


class Facts:
    """What the forests read of one candidate."""

    def __init__(self, features: NDArray[np.float32]) -> None:
        self._values = features.tolist()
        self._class = TrafficClass(int(self["traffic_class"]))
        self._noun = _NOUNS.get(self._class, "packets")
        self._is_sampled = self["packets_per_record"] >= 1 and not self["flow_records"]

    def __getitem__(self, name: str) -> float:
        return float(self._values[COLUMN[name]])

    def for_attack(self) -> list[str]:
        return [*islice(self._unwanted(), 1), self._how_much(), self._shape()]

    def against_attack(self, held_back: str | None) -> list[str]:
        """`held_back` is what kept it from a verdict, where that was not the forests' scores."""
        reasons = [held_back] if held_back else []
        return [*reasons, *islice(self._wanted(), 1), self._how_much(), self._shape()][:MOST_REASONS]

    def _shares(self, facts: dict[str, float]) -> Iterator[str]:
        """Those that hold for most of the packets, in the order given."""
        return (f"{share:.0%} of these {self._noun} {fact}" for fact, share in facts.items() if share >= 0.5)

    def _unwanted(self) -> Iterator[str]:
        is_reply = self._class in (TrafficClass.REFLECTED, TrafficClass.SYN_ACK)
        is_tcp = SEGMENTS[self._class] or self._class < TrafficClass.TCP
        are_lone = not self._is_sampled and self["handshake_share"] < 0.5 and self["opened_share"] < 0.5
        is_silent = SEGMENTS[self._class] and self["handshake_share"] > 0.5
        return self._shares(
            {
                "were never asked for": (1 - self["asked_share"]) * self["two_way_share"] * is_reply,
                "were met with resets": self["refused_share"] * is_tcp,
                "were met with 'port unreachable'": self["rebuffed_share"],
                "never completed a handshake": (1 - self["handshake_share"]) * (self._class == TrafficClass.SYN),
                "belong to no connection that was opened": self["unopened_share"],
                "belong to connections that never sent a request": (1 - self["data_share"]) * is_silent,
                "are of a kind that no working program keeps sending": self["senseless_share"],
                "got no answer": self["ignored_share"],
                "are larger than their service's everyday ones": self["amplified_share"]
                * (self["amplified_share"] > 0.5),
                "come from sources that are new here": (1 - self["regular_share"]) * self["has_past"],
                "are the only packet of their conversation": self["new_share"] * are_lone,
            }
        )

    def _wanted(self) -> Iterator[str]:
        return self._shares(
            {
                "were asked for": self["asked_share"],
                "belong to completed handshakes": self["handshake_share"],
                "were answered": self["answered_share"],
                "come from clients that had a connection before": self["client_share"],
                "repeat an earlier one, as a client that retries does": self["retry_share"],
                "come from sources that were here before": self["regular_share"],
                "look like a media stream or a tunnel": self["stream_share"],
            }
        )

    def _how_much(self) -> str:
        rate, times = 2 ** self["packet_rate"], 2 ** self["times_usual"]
        if self._class == TrafficClass.SLOW_REQUEST:
            return f"{rate:,.0f} requests have been unfinished for about {self['conversation_age']:.0f} s"
        words = f"{rate:,.0f} {self._noun} a second"
        if self["has_past"]:
            usual = rate / times - 1
            words += f", where {usual:,.0f} is usual" if usual >= 1 else ", where next to none is usual"
        return words + (f", filling {self['link_share']:.0%} of the link" if self["link_share"] >= 0.1 else "")

    def _shape(self) -> str:
        sources, ports = (round(2 ** self[name]) for name in ("sources", "destination_ports"))
        if self["source_novelty"] > -1 and sources > 10:
            senders = "nearly each comes from another address"
        else:
            # The feature is an estimate, which counts a heavy sender for more than a light one.
            roughly = round(sources, 1 - len(str(sources)))
            senders = "most come from one address" if sources <= 1 else f"most come from about {roughly:,} addresses"
        payload = self["median_payload"]
        size = f", all with {payload:,.0f} bytes of payload" if payload and self["sizes"] < 0.1 else ""
        return senders + (", to ever-changing ports" if ports > 50 else "") + size
