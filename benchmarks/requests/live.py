"""HTTP floods on a real nginx with TLS, direct and through a second nginx: how soon, and whether the rules work.

python -m benchmarks.requests.live

It needs root, nginx, haproxy and openssl. Everything runs on one test host that has no route out, and ends by itself.
"""

import http.client
import random
import ssl
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from benchmarks.processes import megabytes, within
from benchmarks.rig import Collector, RunningAgent
from floodline_collector.incidents.detail import gather
from floodline_collector.incidents.http_rules import HttpRule
from floodline_training.lab.namespaces import CROWD, SERVER, Host, require_programs

RATE, BOTS, HISTORY, FLOOD_SECONDS, TRIAL_SECONDS = 300, 100, 20, 10, 7
SITE, PROXY = SERVER[4], "203.0.113.20"
PAGES, ASSETS = ["/", "/", "/shop", "/search?q=shoes"], ["/app.css", "/app.js", "/logo.png"]
BROWSERS = [f"Mozilla/5.0 (X11; Linux x86_64) Firefox/{version}.0" for version in range(125, 131)]
FLOODS = {"cache-busting": "/?{}", "the front page": "/"}

_TLS = "ssl_certificate {folder}/site.pem; ssl_certificate_key {folder}/site.pem;"
_NGINX = """pid {name}.pid; daemon off; master_process off; events {{ worker_connections 2000; }}
http {{ log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer"'
' "$http_user_agent" "$http_x_forwarded_for" $request_time'; {body} }}"""
_ORIGIN = (
    "access_log access.log main; server {{ listen {site}:443 ssl; {tls}\n{rule}\nlocation / {{ return 200 ok; }} }}"
)
_PROXY = """access_log off; upstream site {{ server {site}:443; keepalive 16; }} server {{ listen {proxy}:443 ssl; {tls}
location / {{ proxy_pass https://site; proxy_bind {proxy}; proxy_http_version 1.1; proxy_set_header Connection "";
proxy_set_header Host $host; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for; }} }}"""
_HAPROXY = """global\n maxconn 1000\ndefaults\n mode http\n timeout client 30s\n timeout connect 5s\n timeout server 5s
frontend site\n bind {site}:443 ssl crt {folder}/site.pem\n{rule}\n http-request return status 200\n"""


class Clients:
    """Each sends from an address of its own, for a set time, and counts its answers by status."""

    def __init__(self, front: str, folder: Path) -> None:
        self._front, self._chance = front, random.Random(0)
        self._context = ssl.create_default_context(cafile=folder / "site.pem")
        self._visitors = (f"198.19.{number // 250}.{1 + number % 250}" for number in range(60_000))

    def visit(self, seconds: float) -> Counter[int]:
        """Four new visitors a second, each of whom loads a page and its assets."""
        answers: Counter[int] = Counter()
        for _ in _paced(4, seconds):
            headers = {"User-Agent": self._chance.choice(BROWSERS)}
            with closing(self._connection(next(self._visitors))) as connection:
                answers[_get(connection, self._chance.choice(PAGES), headers)] += 1
                answers.update(_get(connection, one, headers | {"Referer": f"https://{SITE}/"}) for one in ASSETS)
        return answers

    def flood(self, target: str, seconds: float) -> Counter[int]:
        """The bots bear the same browsers' names as the visitors."""

        def as_bot(bot: int) -> Counter[int]:
            time.sleep(bot / RATE)
            headers = {"User-Agent": BROWSERS[bot % len(BROWSERS)]}
            with closing(self._connection(f"198.18.0.{bot + 1}")) as connection:
                targets = (target.format(random.randrange(10**9)) for _ in _paced(RATE / BOTS, seconds))
                return Counter(_get(connection, one, headers) for one in targets)

        with ThreadPoolExecutor(BOTS) as pool:
            return sum(pool.map(as_bot, range(BOTS)), Counter())

    def _connection(self, source: str) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._front, timeout=5, source_address=(source, 0), context=self._context)


def _paced(rate: float, seconds: float) -> Iterator[int]:
    began = time.monotonic()
    for number in range(int(rate * seconds)):
        if time.monotonic() > began + seconds:
            return
        time.sleep(max(0, began + number / rate - time.monotonic()))
        yield number


def _get(connection: http.client.HTTPSConnection, target: str, headers: dict[str, str]) -> int:
    try:
        connection.request("GET", target, headers=headers)
        response = connection.getresponse()
        response.read()
    except (OSError, http.client.HTTPException):
        connection.close()
        return 0
    return response.status


@contextmanager
def serving(host: Host, folder: Path, program: str, rule: str = "") -> Iterator[None]:
    """`program` is nginx or haproxy as the site, or the proxy in front of it."""
    words = {"folder": folder, "site": SITE, "proxy": PROXY, "rule": rule, "tls": _TLS.format(folder=folder)}
    body = (_PROXY if program == "proxy" else _ORIGIN).format(**words)
    config = folder / f"{program}.conf"
    config.write_text(_HAPROXY.format(**words) if program == "haproxy" else _NGINX.format(name=program, body=body))
    command = ["haproxy", "-db", "-f"] if program == "haproxy" else ["nginx", "-p", str(folder), "-e", "stderr", "-c"]
    process = host.start(*command, config, seconds=300)
    address = "".join(f"{int(part):02X}" for part in reversed((PROXY if program == "proxy" else SITE).split(".")))
    if not within(30, lambda: f"{address}:01BB 00000000:0000 0A" in host.read_proc("tcp")):
        raise RuntimeError(f"{program} did not start")
    try:
        yield
    finally:
        host.stop(process)


def detect(host: Host, folder: Path, clients: Clients, target: str, pool: ThreadPoolExecutor) -> list[HttpRule]:
    config = f'[capture]\ninterfaces = ["lo"]\n[logs]\njournal = false\nfiles = ["{folder}/access.log"]\n'
    with Collector(folder / "collector") as collector, serving(host, folder, "nginx"):
        agent = RunningAgent(host, folder / "agent", config + f'trusted_proxies = ["{PROXY}"]')
        collector.enrol("web1", agent.state_dir)
        with agent, collector.store() as store:
            visitors = pool.submit(clients.visit, HISTORY + FLOOD_SECONDS)
            time.sleep(HISTORY)
            began, bots = time.monotonic(), pool.submit(clients.flood, target, FLOOD_SECONDS)
            found = within(FLOOD_SECONDS, lambda: any(one.finding.http for one in store.incidents.open_ones()))
            print(f"  an attack after {time.monotonic() - began:.1f} s" if found else "  missed")
            print(
                f"  {bots.result().total() / FLOOD_SECONDS:.0f} requests a second, {visitors.result().total()} honest"
            )
            time.sleep(2)
            incidents = store.incidents.open_ones()
            print(f"  the agent peaked at {megabytes(agent.process.pid, peak=True):.0f} MB")
            for finding in (one.finding for one in incidents):
                print(f"  {finding.kind} on {finding.target}, {finding.harm}, by {' and '.join(finding.witnesses)}")
            details = [gather(store, one) for one in incidents]
            for remark in (remark for detail in details for remark in detail.why_no_filter):
                print(f"  {remark}")
            return [rule for detail in details for rule in detail.http_rules]


def trial(is_proxied: bool, target: str) -> None:
    with Host() as host, host.entered(), tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, pool = Path(name), stack.enter_context(ThreadPoolExecutor(2))
        host.own(CROWD[4])
        host.ip(*(f"address add {address}/32 dev lo" for address in (SITE, PROXY)))
        key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "-"
        names = "-subj", "/CN=site", "-addext", f"subjectAltName=IP:{SITE},IP:{PROXY}"
        (folder / "site.pem").write_text(host.run("openssl", "req", "-x509", *key, *names))
        if is_proxied:
            stack.enter_context(serving(host, folder, "proxy"))
        clients = Clients(PROXY if is_proxied else SITE, folder)
        for rule in detect(host, folder, clients, target, pool):
            print(f"  {rule.summary}")
            for program in ("nginx", "haproxy"):
                with serving(host, folder, program, getattr(rule, program)):
                    visitors, bots = pool.submit(clients.visit, TRIAL_SECONDS), clients.flood(target, TRIAL_SECONDS)
                    honest = visitors.result()
                print(f"    {program}: refused {_of(bots, 403)} of the flood, served {_of(honest, 200)} honest")


def _of(answers: Counter[int], status: int) -> str:
    return f"{answers[status]:,} of {answers.total():,}"


def main() -> None:
    require_programs("nginx", "haproxy", "openssl")
    for is_proxied in (False, True):
        for name, target in FLOODS.items():
            print(f"{name}, {'through a proxy' if is_proxied else 'direct'}")
            trial(is_proxied, target)


if __name__ == "__main__":
    main()
