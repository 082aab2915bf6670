"""The link to a collector: enrolment, the spool and the stream."""

from floodline_agent.uplink.sender import Uplink
from floodline_proto.link import configure_grpc

__all__ = ["Uplink"]

configure_grpc()
