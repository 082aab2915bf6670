"""The real servers that scenarios run."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from floodline_training.lab.namespaces import CLIENT, Host
from floodline_training.lab.recorded.recordings import ACCESS_LOG, COUNTERS, ERROR_LOG
from floodline_training.lab.recorded.stage import Stage
from floodline_training.lab.recorded.visitors import ASSETS, visitors
from floodline_training.lab.sources import USUAL

ZONE = "shop.example"
NAMES = [f"{word}{number}.{ZONE}" for word in ("www", "mail", "api-gateway-", "cdn.images.") for number in range(50)]
_BACK_END_PORT = 9000


@contextmanager
def nginx(stage: Stage, name: str, port: int, connections: int, error_log: Path, http: str) -> Iterator[None]:
    temporary = (f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = f"""
        daemon off; master_process off; user root; pid {name}.pid; error_log "{error_log}" warn;
        events {{ worker_connections {connections}; }}
        http {{ {" ".join(temporary)} sendfile on; root site; {http} }}
    """
    command = ("env", "TZ=UTC", "nginx", "-p", stage.scratch, "-c", stage.write(f"{name}.conf", config))
    with stage.running(stage.network.server, *command):
        stage.network.server.wait_for_port(port)
        yield


@contextmanager
def recording_counters(server: Host, path: Path) -> Iterator[None]:
    # A firewall that tracks connections, as most hosts have.
    tracking = "table inet host {\n chain in {\n type filter hook input priority 0\n ct state established accept\n}\n}"
    server.run("nft", "-f", "-", stdin=tracking)
    over = threading.Event()

    def record() -> None:
        with server.entered(), path.open("w") as output:
            while not over.wait(1 - time.time() % 1):
                reading: dict[str, object] = {"version": 1, "time": time.time()}
                for name in ("netstat", "snmp", "sockstat"):
                    reading[name] = Path("/proc/thread-self/net", name).read_text()
                for name in ("conntrack_count", "conntrack_max"):
                    reading[name] = int(Path(f"/proc/sys/net/netfilter/nf_{name}").read_text())
                print(json.dumps(reading), file=output)

    thread = threading.Thread(target=record)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def web_site(stage: Stage, *, roomy: bool = False) -> Iterator[int]:
    """nginx in front of an application, with its usual visitors before, during and after the block. Gives the port.

    The application is a second nginx that serves a fixed number of pages a second and queues a few more.
    """
    port = stage.choose("port", 80, 80, 8080, 8000)
    connections = 8192 if roomy else stage.choose("worker_connections", 256, 384, 512)
    pages = 100_000 if roomy else stage.draw("pages_per_second", 25, 50)
    (stage.scratch / "site" / "static").mkdir(parents=True)
    stage.write("site/page.html", "x" * stage.draw("page_bytes", 800, 9000))
    for name, size in ASSETS.items():
        stage.write(f"site/static/{name}", "x" * size)
    application = f"""
        access_log off; limit_req_zone $server_port zone=work:1m rate={pages}r/s;
        limit_req_status {stage.choose("busy_status", 444, 503)};
        server {{
            listen 127.0.0.1:{_BACK_END_PORT};
            location / {{ limit_req zone=work burst={pages * 5}; try_files /page.html =404; }}
        }}
    """
    front = f"""
        access_log "{stage.folder / ACCESS_LOG}";
        server {{
            listen {port}; listen [::]:{port}; server_name {ZONE};
            location /static/ {{ log_not_found off; }}
            location / {{
                proxy_pass http://127.0.0.1:{_BACK_END_PORT}; proxy_read_timeout {stage.choose("timeout", 2, 3, 4)}s;
            }}
        }}
    """
    rate, seed = stage.draw("usual_visitors", 2, 6), stage.rng.getrandbits(32)
    with (
        nginx(stage, "application", _BACK_END_PORT, 8192, Path("/dev/null"), application),
        nginx(stage, "front", port, connections, stage.folder / ERROR_LOG, front),
        recording_counters(stage.network.server, stage.folder / COUNTERS),
        visitors(stage.network.client, stage.version, port, part=USUAL, rate=rate, ramp=0.1, seed=seed),
    ):
        stage.calm(40)
        yield port
        stage.calm(10)


@contextmanager
def name_server(stage: Stage, host: Host, address: str) -> Iterator[None]:
    """Knot, with authority for ZONE. Its answers range from one address to most of a packet."""
    records = [f"{ZONE}. 60 SOA ns.{ZONE}. admin.{ZONE}. 1 60 60 60 60", f"{ZONE}. 60 NS ns.{ZONE}."]
    for name in NAMES:
        records += [f"{name}. 1 A 192.0.2.{last}" for last in range(1, stage.rng.randint(2, 7))]
        records += [f"{name}. 1 AAAA 2001:db8::1", f'{name}. 1 TXT "{"v" * stage.rng.randint(20, 250)}"']
    zone = stage.write("zone", "\n".join(records) + "\n")
    config = (
        f"server:\n  listen: {address}@53\n  rundir: {stage.scratch}\n"
        "  udp-workers: 1\n  tcp-workers: 1\n  background-workers: 1\n"
        f"database:\n  storage: {stage.scratch}\nzone:\n  - domain: {ZONE}\n    file: {zone}\n"
    )
    with stage.running(host, "knotd", "-c", stage.write("knot.conf", config)):
        host.wait_for_port(53)
        yield


@contextmanager
def forwarder(stage: Stage, address: str, *options: str) -> Iterator[None]:
    """Unbound on the server, which asks `address` for everything."""
    config = f"""
        server:
            interface: {stage.target}
            access-control: 0.0.0.0/0 allow
            access-control: ::/0 allow
            directory: "{stage.scratch}"
            chroot: ""
            username: ""
            pidfile: ""
            use-syslog: no
            module-config: "iterator"
            {" ".join(options)}
        forward-zone:
            name: "."
            forward-addr: {address}
    """
    with stage.running(stage.network.server, "unbound", "-d", "-c", stage.write("unbound.conf", config)):
        stage.network.server.wait_for_port(53)
        yield


@contextmanager
def resolver(stage: Stage) -> Iterator[None]:
    """It asks Knot, on the client, so answers from port 53 pour in."""
    with name_server(stage, stage.network.client, CLIENT[stage.version]), forwarder(stage, CLIENT[stage.version]):
        yield
