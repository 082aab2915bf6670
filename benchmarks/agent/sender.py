"""Sends a flood file in a loop, many frames to a system call: tcpreplay's one each cannot reach 400,000 a second."""

import ctypes
import socket
import threading
import time
from pathlib import Path

import numpy as np

_FILE_HEADER, _RECORD_HEADER = 24, 16
_FILLING = np.zeros(1500, np.uint8)
_SOL_PACKET, _QDISC_BYPASS = 263, 20
_BURSTS_PER_SECOND = 2000


def send(channel: socket.socket, capture: Path, rate: int, seconds: float, stopped: threading.Event) -> None:
    """Ends after `seconds`, or once `stopped` is set. Records are of one size, and are filled up to their length."""
    channel.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
    data = np.fromfile(capture, np.uint8)
    kept = int(data[_FILE_HEADER:].view("<u4")[2])
    wire = data[_FILE_HEADER:].view("<u4").reshape(-1, (_RECORD_HEADER + kept) // 4)[:, 3].astype(np.int64)
    starts = data.ctypes.data + np.arange(_FILE_HEADER + _RECORD_HEADER, len(data), _RECORD_HEADER + kept)
    # Arrays of pairs of struct iovec, and of struct mmsghdr, as 64-bit words.
    filling = np.full(len(wire), _FILLING.ctypes.data)
    pieces = np.column_stack((starts, np.minimum(wire, kept), filling, np.maximum(wire - kept, 0)))
    messages = np.zeros((len(starts), 8), np.int64)
    messages[:, 2], messages[:, 3] = pieces.ctypes.data + 32 * np.arange(len(starts)), 1 + (wire > kept)
    sendmmsg, address = ctypes.CDLL(None).sendmmsg, messages.ctypes.data
    burst, sent, began = max(rate // _BURSTS_PER_SECOND, 1), 0, time.monotonic()
    while not stopped.is_set() and (elapsed := time.monotonic() - began) < seconds:
        if (ahead := sent / rate - elapsed) > 0:
            time.sleep(ahead)
        first = sent % len(starts)
        done = sendmmsg(channel.fileno(), ctypes.c_void_p(address + 64 * first), min(burst, len(starts) - first), 0)
        sent += max(done, 0)
