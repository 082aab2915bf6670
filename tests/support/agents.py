"""A real `floodline-agent run` on a test host."""

import json
import socket
import subprocess
from contextlib import suppress

from support.fleet import FLOODLINE_AGENT, wait_for


class RunningAgent:
    """A context manager. `config` is TOML from a table header on. It ends with its host, if not before."""

    def __init__(self, host, folder, config="", *arguments, env=()):
        folder.mkdir(parents=True, exist_ok=True)
        self._host, self._arguments, self._env = host, arguments, env
        self.state_dir, self.config, self._log = folder / "state", folder / "agent.toml", folder / "agent.log"
        self.state_dir.mkdir(exist_ok=True)
        self.configure(config)
        self.notifications = []

    def configure(self, config):
        self.config.write_text(f"state_dir = {json.dumps(str(self.state_dir))}\n{config}\n")

    def __enter__(self):
        """Returns when the agent has told systemd's socket that it is ready."""
        self.notifications.clear()
        with self._host.entered():
            self._systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._systemd.bind("\0systemd")
        with self._log.open("wb") as log:
            self.process = self._host.start(
                *("env", "NOTIFY_SOCKET=@systemd", *self._env),
                *(FLOODLINE_AGENT, "run", "--config", self.config, *self._arguments),
                seconds=600,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.wait_for_notification("READY=1")
        return self

    def __exit__(self, *_):
        self._host.stop(self.process, grace=60)
        self._systemd.close()

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_log(self, text):
        self._wait(lambda: text in self.log, text)

    def wait_for_notification(self, text):
        def came():
            with suppress(BlockingIOError):
                while True:
                    self.notifications += self._systemd.recv(4096).decode().split()
            return text in self.notifications

        self._wait(came, text)

    def _wait(self, condition, what):
        wait_for(lambda: condition() or self.process.poll() is not None, what)
        assert condition(), self.log
