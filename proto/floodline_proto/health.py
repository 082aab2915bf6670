"""What both ends read from an agent's health."""

from collections.abc import Iterable

from floodline_proto.v1.report_pb2 import SourceHealth

# Records a second: packets of an interface, and flows or samples of an exporter.
_BUSY = {"interface": 100, "exporter": 1}


def carries_traffic(sources: Iterable[SourceHealth]) -> bool:
    """Whether there is enough of it for the share that matches no protected network to mean something."""
    return sum(source.records_per_second / _BUSY[source.kind] for source in sources if source.kind in _BUSY) >= 1
