"""The collector's side of the agents: certificates, enrolment and ingest."""

from floodline_proto.link import configure_grpc

configure_grpc()
