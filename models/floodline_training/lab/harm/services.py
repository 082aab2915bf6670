"""The services of the matrix. Each gives the function that breaks it, which is called as the event begins."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from floodline_training.lab.namespaces import PROBER
from floodline_training.lab.recorded.recordings import ACCESS_LOG, ERROR_LOG
from floodline_training.lab.recorded.servers import ZONE, forwarder, name_server, nginx
from floodline_training.lab.recorded.stage import Stage
from floodline_training.lab.recorded.visitors import ASSETS

NO_BOTTLENECK, RATE_LIMIT, RESTART = "no bottleneck", "a rate limit", "a short restart"
CHOKED, ACCEPT_QUEUE, WORKERS = "a link choked upstream", "a full accept queue", "exhausted workers"
DEAD_BACK_END, STOPPED = "a dead back end", "the server stopped"

Break = Callable[[], object]

_BACK_END_PORT = 9000
_RESTART_SECONDS = 1.5


@contextmanager
def web(stage: Stage, bottleneck: str, flood: str) -> Iterator[Break]:
    """nginx on port 80, in front of an application: a second nginx, which serves a fixed number of pages a second."""
    server = stage.network.server
    if bottleneck == ACCEPT_QUEUE and flood == "http":
        with _one_at_a_time(stage):
            yield lambda: None
        return
    (stage.scratch / "site" / "static").mkdir(parents=True)
    stage.write("site/page.html", "x" * stage.draw("page_bytes", 800, 9000))
    for name, size in ASSETS.items():
        stage.write(f"site/static/{name}", "x" * size)
    is_short_of_workers = bottleneck == WORKERS and flood != "slow"
    pages = stage.draw("pages_per_second", 15, 30) if is_short_of_workers else 100_000
    application = f"""
        access_log off; limit_req_zone $server_port zone=work:1m rate={pages}r/s;
        limit_req_status {stage.choose("busy_status", 444, 503)};
        server {{
            listen 127.0.0.1:{_BACK_END_PORT};
            location / {{ limit_req zone=work burst={pages * stage.draw("queue", 2, 8)}; try_files /page.html =404; }}
        }}
    """
    limit = f"limit_req zone=each burst=20 nodelay; limit_req_status {stage.choose('limit_status', 429, 503)};"
    # A small backlog is all that a SYN flood needs to meet cookies.
    front = f"""
        map $remote_addr $is_logged {{ {PROBER[4]} 0; default 1; }}
        access_log "{stage.folder / ACCESS_LOG}" combined if=$is_logged;
        limit_req_zone $binary_remote_addr zone=each:1m rate=10r/s;
        server {{
            listen 80 backlog={128 if flood == "syn" else 4096}; server_name {ZONE};
            location /static/ {{ log_not_found off; }}
            location / {{
                {limit if bottleneck == RATE_LIMIT else ""}
                proxy_pass http://127.0.0.1:{_BACK_END_PORT}; proxy_read_timeout {stage.choose("timeout", 4, 60)}s;
            }}
        }}
    """
    server.sysctl("net.ipv4.tcp_syncookies", int(bottleneck != ACCEPT_QUEUE))
    connections = stage.choose("worker_connections", 128, 192) if (bottleneck, flood) == (WORKERS, "slow") else 8192
    with ExitStack() as back_end, ExitStack() as front_end:

        def start_front() -> None:
            front_end.enter_context(nginx(stage, "front", 80, connections, stage.folder / ERROR_LOG, front))

        def restart() -> None:
            front_end.close()
            stage.wait(_RESTART_SECONDS)
            start_front()

        back_end.enter_context(nginx(stage, "application", _BACK_END_PORT, 8192, Path("/dev/null"), application))
        start_front()
        breaks: dict[str, Break] = {DEAD_BACK_END: back_end.close, STOPPED: front_end.close, RESTART: restart}
        yield breaks.get(bottleneck, lambda: None)


@contextmanager
def _one_at_a_time(stage: Stage) -> Iterator[None]:
    """A server with one worker and no log, which accepts a connection only when it has answered the last."""
    over, pause = threading.Event(), 1 / stage.draw("pages_per_second", 30, 50)
    with stage.network.server.entered():
        listener = socket.create_server(("", 80), backlog=stage.choose("backlog", 16, 32, 64))
    listener.settimeout(0.2)

    def serve() -> None:
        while not over.is_set():
            with suppress(OSError), listener.accept()[0] as connection:
                connection.settimeout(0.5)
                connection.recv(4096)
                over.wait(pause)
                connection.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 900\r\n\r\n" + bytes(900))

    thread = threading.Thread(target=serve)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        listener.close()


@contextmanager
def dns(stage: Stage, bottleneck: str, flood: str) -> Iterator[Break]:
    """Knot. For a back end to die, it stands behind an Unbound that keeps nothing."""
    server = stage.network.server
    with ExitStack() as knot:
        knot.enter_context(name_server(stage, server, "127.0.0.1" if bottleneck == DEAD_BACK_END else stage.target))
        if bottleneck != DEAD_BACK_END:
            yield knot.close if bottleneck == STOPPED else lambda: None
            return
        with forwarder(stage, "127.0.0.1", "do-not-query-localhost: no", "cache-max-ttl: 0"):
            yield knot.close
