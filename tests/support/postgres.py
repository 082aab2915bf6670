"""A throw-away PostgreSQL server on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from support.waiting import free_port

PASSWORD = "s3cret-of-the-tests"


def postgres_programs():
    """The folder of PostgreSQL's programs, which Debian keeps off the PATH, or None."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


class PostgresServer:
    """A context manager. Unless it is `durable`, it does not wait for the disk."""

    def __init__(self, durable=False):
        self.port = free_port()
        self.url = f"postgresql://floodline:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._durable = durable
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="floodline-postgres-"))
        self._as_user = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self._folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        (self._folder / "password").write_text(PASSWORD)
        (self._folder / "password").chmod(0o644)
        options = ["--username=floodline", "--pwfile=password", "--auth=scram-sha-256", "--no-locale", "--no-sync"]
        command = [postgres_programs() / "initdb", *options, "--encoding=UTF8", "data"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **self._as_user)
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        import psycopg

        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", *([] if self._durable else ["-F"])]
        with (self._folder / "log").open("ab") as log:
            command = [postgres_programs() / "postgres", "-D", "data", *options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_user)
        deadline = time.monotonic() + 120
        while True:
            try:
                return psycopg.connect(self.url).close()
            except psycopg.OperationalError:
                assert self._process.poll() is None and time.monotonic() < deadline, (self._folder / "log").read_text()
                time.sleep(0.05)

    def stop(self):
        """Stops at once, as in a crash: the next start recovers from the write-ahead log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def new_location(self):
        """The URL of an empty store. A schema is much quicker to make than a database."""
        import psycopg

        schema = f"store_{uuid.uuid4().hex}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"
