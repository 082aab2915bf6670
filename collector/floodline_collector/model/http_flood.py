"""A flood of requests, as access logs show it."""

from typing import Annotated

from floodline_collector.model.joining import MOST, Join, Record, union
from floodline_proto.v1.requests_pb2 import RequestFingerprint

HTTP_FLOOD = "http-flood"
NO_ADDRESS = "0.0.0.0"
"""The target of a flood in a log file, which does not say whose it is."""
MOST_NAMES = 32

# Each description is of the flood so far, so the one with the most requests is the latest.
_OF_FULLEST = Join(rank=lambda flood: (flood.requests, flood.site, flood.serialized_fingerprint))
_NAMES = union(lambda names: tuple(sorted(set(names))[:MOST_NAMES]))


class HttpFlood(Record):
    # The flood's own, at its peak. The usual is None where the log has no history.
    requests_per_second: Annotated[float, MOST]
    usual_requests_per_second: Annotated[float | None, MOST] = None
    # The forest's, at its surest, and the hosts whose logs it judged.
    score: Annotated[float, MOST] = 0
    hosts: Annotated[tuple[str, ...], _NAMES] = ()
    sites: Annotated[tuple[str, ...], _NAMES] = ()
    # The site that is described. It is empty where the log names none.
    site: Annotated[str, _OF_FULLEST] = ""
    requests: Annotated[int, _OF_FULLEST] = 0
    serialized_fingerprint: Annotated[bytes, _OF_FULLEST] = b""

    @property
    def fingerprint(self) -> RequestFingerprint:
        return RequestFingerprint.FromString(self.serialized_fingerprint)
