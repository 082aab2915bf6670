"""Tells an interface that has failed from one that was never in use."""

from collections.abc import Sequence

from floodline_agent.packets.live.links import Link
from floodline_agent.packets.live.settings import MAX_INTERFACES
from floodline_common.times import MINUTE
from floodline_proto.health import carries_traffic
from floodline_proto.v1.report_pb2 import SourceHealth

# Packets a second. A switch port that mirrors nothing still sends spanning tree's hellos.
_TRICKLE = 1
_DRY_AFTER = 3 * MINUTE


class ReliedOn:
    """With no interfaces named, the capture moves on to whatever is left, down to loopback, and finds no fault."""

    def __init__(self, named: Sequence[str]) -> None:
        self._named = named
        # Those that have worked, the earliest first.
        self._worked: list[str] = []

    def review(self, sources: Sequence[SourceHealth], watched: Sequence[Link]) -> list[SourceHealth]:
        """Marks the sources that are required, and adds those that are gone."""
        present = {source.name for source in sources}
        working = {source.name for source in sources if not source.problem}
        for link in watched:
            if link.name in working and link.name not in self._worked and not link.loopback and not self._named:
                self._note(link, present)
        for source in sources:
            source.required = bool(self._named) or source.name in self._worked or not working
        gone = [name for name in self._worked if name not in present]
        problem = "it is gone, or has lost its address; if that is meant, restart the agent"
        return [*sources, *(SourceHealth(kind="interface", name=name, problem=problem, required=True) for name in gone)]

    def _note(self, link: Link, present: set[str]) -> None:
        gone = [name for name in self._worked if name not in present]
        if gone and (link.is_hardware or link.leads_elsewhere):
            # It was renamed or replaced. A bridge or tunnel that is watched for want of better stands in for nothing.
            self._worked.remove(gone[-1])
        self._worked = [*self._worked, link.name][-2 * MAX_INTERFACES :]


class DryMirrors:
    """A mirror port whose session was removed stays up, and only its traffic tells."""

    def __init__(self) -> None:
        # For those that have been busy: when each last had more than a trickle.
        self._flowed: dict[str, float] = {}

    def mark(self, sources: Sequence[SourceHealth], mirrors: Sequence[Link], now: float) -> None:
        names = {link.name for link in mirrors}
        for source in (source for source in sources if source.name in names):
            if carries_traffic([source]) or (source.name in self._flowed and source.records_per_second >= _TRICKLE):
                self._flowed[source.name] = now
            elif not source.problem and now - self._flowed.get(source.name, now) >= _DRY_AFTER:
                source.problem = "its mirrored traffic has stopped; if that is meant, restart the agent"
