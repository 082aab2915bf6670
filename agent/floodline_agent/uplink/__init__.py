"""The link to a collector: enrolment, the spool and the stream."""

from floodline_proto.link import configure_grpc

configure_grpc()
