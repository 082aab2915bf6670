"""What both ends of the uplink agree on."""

import base64
import os
import zlib
from collections.abc import Iterable

from google.protobuf.message import DecodeError

from floodline_common.errors import FloodlineError
from floodline_proto.reports import QUIET_PERIOD
from floodline_proto.v1.uplink_pb2 import SequenceRange, Token

COLLECTOR_NAME = "collector.floodline.invalid"
"""The name in every collector's certificate, so that it is trusted at any address."""

MAX_REPORT_BYTES = 256 * 1024
MAX_UPLOAD_BYTES = 2 * MAX_REPORT_BYTES
MAX_UPLOAD_REPORTS = 100

PING_PERIOD = QUIET_PERIOD + 5
"""An agent with nothing to send speaks this often. Quiet reports come a little sooner, so most never need to."""

MAX_SILENCE = 2.5 * PING_PERIOD
"""A stream that has been silent for longer is dead."""

_TOKEN_PREFIX = "floodline1_"
_MAX_TOKEN_BYTES = 16 * 1024


def configure_grpc() -> None:
    """Call before grpc is imported. Its core would log each failed handshake of a stranger's, and each fork."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


def to_ranges(sequences: Iterable[int]) -> list[SequenceRange]:
    ranges: list[SequenceRange] = []
    for sequence in sorted(set(sequences)):
        if ranges and ranges[-1].last == sequence - 1:
            ranges[-1].last = sequence
        else:
            ranges.append(SequenceRange(first=sequence, last=sequence))
    return ranges


def in_ranges(sequence: int, ranges: Iterable[SequenceRange]) -> bool:
    return any(span.first <= sequence <= span.last for span in ranges)


def encode_token(token: Token) -> str:
    return _TOKEN_PREFIX + base64.urlsafe_b64encode(zlib.compress(token.SerializeToString(), 9)).decode().rstrip("=")


def decode_token(text: str) -> Token:
    # Mail, chat and terminals wrap long lines, and people paste the quotes too.
    text = "".join(text.split()).strip("'\"`")
    if not text.startswith(_TOKEN_PREFIX):
        raise FloodlineError(f"that is not a token from `floodline agents invite`: those begin with {_TOKEN_PREFIX}")
    inflater = zlib.decompressobj()
    try:
        packed = base64.urlsafe_b64decode(text.removeprefix(_TOKEN_PREFIX) + "==")
        token = Token.FromString(inflater.decompress(packed, _MAX_TOKEN_BYTES))
    except (ValueError, zlib.error, DecodeError):
        token = Token()
    if not (inflater.eof and token.collectors):
        raise FloodlineError("the token is cut short or damaged: copy the whole of it again")
    return token
