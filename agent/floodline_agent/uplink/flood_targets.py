"""Says which of a machine's addresses a flood of requests reaches, so that packets and requests make one incident."""

from floodline_common.times import MINUTE
from floodline_proto.v1.conditions_pb2 import Condition
from floodline_proto.v1.packets_pb2 import PacketEvidence

_KEPT = 5 * MINUTE


class FloodTargets:
    """The address that has the most packets when a flood begins stays its target."""

    def __init__(self) -> None:
        self.packets = PacketEvidence()
        # By host: the target, and when it was last named.
        self._named: dict[str, tuple[str, float]] = {}

    def name_in(self, condition: Condition) -> None:
        if not condition.requests.floods:
            return
        self._named = {host: named for host, named in self._named.items() if abs(condition.end - named[1]) < _KEPT}
        target = self._named[condition.host][0] if condition.host in self._named else self._busiest(condition)
        self._named[condition.host] = target, condition.end
        for flood in condition.requests.floods:
            flood.target = target

    def _busiest(self, condition: Condition) -> str:
        """Empty for a file, which speaks for every address."""
        rates = {window.target: window.packets_per_second for window in self.packets.targets if not window.outbound}
        addresses = (one for one in condition.speaks_for if "/" not in one)
        return max(addresses, key=lambda one: (rates.get(one, 0), not one.startswith(("127.", "::1"))), default="")
