"""The packet witness's full links and surges, as the conditions that the collector weighs."""

from collections.abc import Iterator

from floodline_proto.v1.conditions_pb2 import STATE_CONGESTED, STATE_SURGING, Condition, Symptom
from floodline_proto.v1.packets_pb2 import PacketEvidence


def congestion_in(evidence: PacketEvidence) -> Iterator[Condition]:
    """Each speaks for the addresses that draw the traffic, so that a small flood on another is not blamed for it."""
    for link in evidence.full_links:
        yield Condition(
            start=min(evidence.start, evidence.end - 1),
            end=evidence.end,
            witness="packets",
            host=link.name,
            speaks_for=link.targets,
            state=STATE_CONGESTED,
            share=link.share,
            lasting_since=link.since,
            symptoms=[Symptom(program="link", template="the link is full", example=link.reason, count=1)],
        )
    for surge in evidence.surges:
        yield Condition(
            start=min(evidence.start, evidence.end - 1),
            end=evidence.end,
            witness="packets",
            host=surge.target,
            speaks_for=[surge.target],
            state=STATE_SURGING,
            lasting_since=surge.since,
            symptoms=[Symptom(program="traffic", template="a surge of packets", example=surge.reason, count=1)],
        )
