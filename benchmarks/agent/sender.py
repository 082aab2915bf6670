"""Sends a flood file in a loop, many frames to a system call: tcpreplay's one each cannot reach 400,000 a second."""

import ctypes
import socket
import threading
import time
from pathlib import Path

import numpy as np

_FILE_HEADER, _RECORD_HEADER, _FRAME = 24, 16, 60
_SOL_PACKET, _QDISC_BYPASS = 263, 20
_BURSTS_PER_SECOND = 2000


def send(channel: socket.socket, capture: Path, rate: int, seconds: float, stopped: threading.Event) -> None:
    """Ends after `seconds`, or once `stopped` is set."""
    channel.setsockopt(_SOL_PACKET, _QDISC_BYPASS, 1)
    data = np.fromfile(capture, np.uint8)
    starts = data.ctypes.data + np.arange(_FILE_HEADER + _RECORD_HEADER, len(data), _RECORD_HEADER + _FRAME)
    # Arrays of struct iovec and struct mmsghdr, as 64-bit words.
    pieces = np.column_stack((starts, np.full(len(starts), _FRAME)))
    messages = np.zeros((len(starts), 8), np.int64)
    messages[:, 2], messages[:, 3] = pieces.ctypes.data + 16 * np.arange(len(starts)), 1
    sendmmsg, address = ctypes.CDLL(None).sendmmsg, messages.ctypes.data
    burst, sent, began = max(rate // _BURSTS_PER_SECOND, 1), 0, time.monotonic()
    while not stopped.is_set() and (elapsed := time.monotonic() - began) < seconds:
        if (ahead := sent / rate - elapsed) > 0:
            time.sleep(ahead)
        first = sent % len(starts)
        done = sendmmsg(channel.fileno(), ctypes.c_void_p(address + 64 * first), min(burst, len(starts) - first), 0)
        sent += max(done, 0)
