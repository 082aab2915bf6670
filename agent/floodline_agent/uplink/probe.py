"""Testing the link and the clock, for `floodline-agent check`."""

from dataclasses import dataclass
from pathlib import Path

import grpc

from floodline_agent.uplink.channel import explain, open_channel
from floodline_agent.uplink.clock import boot_time, measure
from floodline_agent.uplink.identity import Identity, load_identity
from floodline_agent.uplink.settings import UplinkSettings
from floodline_common.boot import steady_time
from floodline_proto.v1.uplink_pb2 import ProbeRequest
from floodline_proto.v1.uplink_pb2_grpc import UplinkStub


@dataclass(frozen=True)
class LinkProbe:
    address: str
    # The agent's own name.
    name: str
    # The cause and how to mend it; empty if the collector takes this agent.
    problem: str = ""
    # The collector's clock less this machine's.
    clock_offset: float = 0.0
    round_trip: float = 0.0


def probe_collectors(settings: UplinkSettings, state_dir: Path) -> list[LinkProbe]:
    """Safe beside a running agent. Raises FloodlineError if the agent is not enrolled."""
    identity = load_identity(state_dir)
    return [_probe(address, identity, settings.timeout) for address in settings.collectors or identity.collectors]


def _probe(address: str, identity: Identity, timeout: float) -> LinkProbe:
    try:
        with open_channel(address, identity) as channel:
            stub = UplinkStub(channel)
            # The first call pays for the handshake.
            stub.Probe(ProbeRequest(), timeout=timeout)
            sent = steady_time()
            timing = stub.Probe(ProbeRequest(), timeout=timeout)
            returned = steady_time()
    except grpc.RpcError as error:
        return LinkProbe(address, identity.name, problem=explain(error, identity))
    offset = measure(None, sent, timing, returned, boot_time())
    return LinkProbe(address, identity.name, clock_offset=offset.seconds, round_trip=returned - sent)
