"""What a scenario plays on: two test hosts, seeded choices and a timetable."""

import math
import random
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from floodline_common.errors import FloodlineError
from floodline_training.lab.namespaces import SERVER, Host, Network, Word

LONGEST_RUN = 600
"""Seconds after which any program of a scenario is killed, whatever else happens."""

Choice = TypeVar("Choice", int, str)


@dataclass
class Stage:
    network: Network
    version: int
    rng: random.Random
    folder: Path
    scratch: Path
    # Every duration is multiplied by this.
    length: float
    cancelled: threading.Event
    parameters: dict[str, int | float | str] = field(default_factory=dict)
    start: float = 0.0
    end: float = 0.0

    @property
    def target(self) -> str:
        return SERVER[self.version]

    def url(self, port: int, path: str = "/") -> str:
        host = self.target if self.version == 4 else f"[{self.target}]"
        return f"http://{host}:{port}{path}"

    def draw(self, name: str, low: int, high: int) -> int:
        """A number for the label's parameters, as likely to lie in any one doubling of the range as in another."""
        self.parameters[name] = value = round(math.exp(self.rng.uniform(math.log(low), math.log(high))))
        return value

    def choose(self, name: str, *options: Choice) -> Choice:
        self.parameters[name] = value = self.rng.choice(options)
        return value

    def seconds(self, low: int, high: int) -> int:
        """How long the event lasts."""
        self.parameters["seconds"] = value = math.ceil(self.rng.uniform(low, high) * self.length)
        return value

    def write(self, name: str, text: str) -> Path:
        path = self.scratch / name
        path.write_text(text)
        return path

    def wait(self, seconds: float) -> None:
        if self.cancelled.wait(seconds):
            raise CancelledError

    def calm(self, seconds: float) -> None:
        self.wait(seconds * self.length)

    @contextmanager
    def running(self, host: Host, *command: Word, seconds: float = LONGEST_RUN) -> Iterator[subprocess.Popen[Any]]:
        """A program that runs for the length of the block. If it fails by itself, the run is worthless."""
        transcript = self.scratch / f"{command[0]}.out"
        with transcript.open("a") as output:
            process = host.start(*command, seconds=seconds, stdout=output, stderr=output, cwd=self.scratch)
        try:
            yield process
            # hping3 ends with 1 when nothing answered it.
            if (status := process.poll()) and not (command[0] == "hping3" and "transmitted" in transcript.read_text()):
                raise FloodlineError(f"{command[0]} ended with status {status}: {transcript.read_text()[-300:]}")
        finally:
            host.stop(process, grace=2)

    @contextmanager
    def event(self) -> Iterator[None]:
        self.start = time.time()
        yield
        self.end = time.time()

    def play(self, seconds: int, *command: Word) -> None:
        """The event: one program on the client."""
        with self.event(), self.running(self.network.client, *command, seconds=seconds + 30) as process:
            deadline = time.monotonic() + seconds
            while process.poll() is None and time.monotonic() < deadline:
                self.wait(0.05)


Script = Callable[[Stage], None]
