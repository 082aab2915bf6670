"""Readiness and watchdog messages for `Type=notify` units."""

import os
import socket
import time
from contextlib import suppress


def notify(message: str) -> None:
    """Send READY=1, WATCHDOG=1 or the like. Outside systemd this does nothing."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def notify_reloading() -> None:
    notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
