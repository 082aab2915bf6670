"""The recorded scenarios. Each draws its rates, sizes, ports and source counts from the stage's seed."""

from dataclasses import dataclass
from functools import partial

from floodline_training.lab.namespaces import Word
from floodline_training.lab.recorded.recordings import Kind
from floodline_training.lab.recorded.servers import NAMES, ZONE, name_server, resolver, web_site
from floodline_training.lab.recorded.stage import Script, Stage
from floodline_training.lab.recorded.visitors import BROWSERS, visitors
from floodline_training.lab.sources import EVENT, FORGER, forge_sources, spread_connections

TOOLS = ("nginx", "knotd", "unbound", "iperf3", "wrk", "dnsperf", "hping3", "slowhttptest")


@dataclass(frozen=True)
class Scenario:
    name: str
    kind: Kind
    vector: str | None
    script: Script
    ip_versions: tuple[int, ...] = (4, 6)


def _spread(stage: Stage, low: int, high: int) -> None:
    spread_connections(stage.network.client, stage.version, stage.draw("sources", low, high), stage.rng.getrandbits(32))


def _cap_uplink(stage: Stage, megabits: int) -> None:
    """wrk reconnects as fast as it is refused, so a slow line bounds it."""
    stage.network.client.run(*f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 32k latency 200ms".split())


def _hping(stage: Stage, rates: tuple[int, int], *flags: Word, forged: bool | None = None) -> None:
    rate, seconds = stage.draw("rate", *rates), stage.seconds(15, 25)
    if stage.rng.random() < 0.6 if forged is None else forged:
        forge_sources(stage.network.client, stage.draw("sources", 300, 5000), stage.rng.getrandbits(32))
        flags = (*flags, "-a", FORGER)
    stage.play(seconds, "hping3", "-q", "-n", *flags, "-i", f"u{1_000_000 // rate}", "-c", rate * seconds, stage.target)


def _syn_flood(stage: Stage, *, forged: bool, rates: tuple[int, int]) -> None:
    with web_site(stage) as port:
        _hping(stage, rates, "-S", "-p", port, "-w", stage.choose("window", 512, 1024, 64240), forged=forged)


def _tcp_flood(stage: Stage, *flags: str) -> None:
    with web_site(stage) as port:
        _hping(stage, (1500, 6000), *flags, "-p", port, "-d", stage.choose("payload", 0, 0, 0, 120, 900))


def _udp_flood(stage: Stage) -> None:
    with web_site(stage):
        port = stage.choose("flood_port", "80", "443", "27015", "++1024")
        _hping(stage, (2000, 8000), "--udp", "-p", port, "-d", stage.draw("payload", 1, 1400))


def _icmp_flood(stage: Stage) -> None:
    with web_site(stage):
        _hping(stage, (1000, 5000), "--icmp", "-d", stage.draw("payload", 8, 1400))


def _fragment_flood(stage: Stage) -> None:
    with web_site(stage):
        size = stage.draw("payload", 3000, 8000)
        _hping(stage, (600, 2000), "--udp", "-p", 80, "-d", size, "--mtu", 1480, forged=False)


def _port_scan(stage: Stage) -> None:
    with web_site(stage):
        _hping(stage, (50, 1000), "-S", "-p", "++1", "-k", "-w", 1024, forged=False)


def _wrk(stage: Stage, url: str, connections: int, rate: int, request: str, *flags: str) -> None:
    pause = 1000 * connections // rate
    script = f"function delay() return math.random({pause // 2}, {pause * 3 // 2}) end\n"
    script += f"function request() return wrk.format(nil, {request}) end\n"
    seconds = stage.seconds(30, 40)
    stage.play(
        seconds, "wrk", "-t1", f"-c{connections}", f"-d{seconds}", "-s", stage.write("w.lua", script), *flags, url
    )


def _http_flood(stage: Stage, *, sources: tuple[int, int]) -> None:
    _spread(stage, *sources)
    _cap_uplink(stage, 6)
    flags = ["-H", f"User-Agent: {stage.rng.choice(BROWSERS)}"]
    flags += ["-H", f"Connection: {stage.choose('connection', 'close', 'close', 'keep-alive')}"]
    with web_site(stage) as port:
        connections, rate = stage.draw("connections", 300, 600), stage.draw("rate", 800, 2000)
        _wrk(stage, stage.url(port), connections, rate, '"/search?q=" .. math.random(1e9)', *flags)


def _load_test(stage: Stage) -> None:
    with web_site(stage, roomy=True) as port:
        connections, rate = stage.draw("connections", 8, 64), stage.draw("rate", 300, 1500)
        _wrk(stage, stage.url(port), connections, rate, f'"/static/{stage.choose("file", "icon.svg", "site.css")}"')


def _slow_requests(stage: Stage, mode: str, *, sources: tuple[int, int]) -> None:
    _spread(stage, *sources)
    with web_site(stage) as port:
        seconds = stage.seconds(60, 75)
        stage.play(
            seconds,
            *("slowhttptest", mode, "-v", 0, "-u", stage.url(port), "-l", seconds, "-s", 8192),
            *("-c", stage.draw("connections", 800, 3000), "-r", stage.draw("rate", 40, 200)),
            *("-i", stage.draw("interval", 3, 12), "-x", stage.draw("bytes", 8, 48)),
        )


def _crowd(stage: Stage, rates: tuple[int, int], *, roomy: bool) -> None:
    with web_site(stage, roomy=roomy) as port:
        rate, ramp = stage.draw("visitors", *rates), stage.draw("ramp", 3, 15) * stage.length
        client, seed = stage.network.client, stage.rng.getrandbits(32)
        with stage.event(), visitors(client, stage.version, port, part=EVENT, rate=rate, ramp=ramp, seed=seed):
            stage.wait(stage.seconds(35, 45))


def _calm(stage: Stage) -> None:
    with web_site(stage), stage.event():
        stage.wait(stage.seconds(60, 70))


def _iperf(stage: Stage, seconds: int, *flags: Word) -> None:
    port = stage.choose("port", 443, 5201, 8080, 1935, 10000)
    with stage.running(stage.network.server, "iperf3", "-s", "-p", port):
        stage.network.server.wait_for_port(port)
        stage.calm(2)
        stage.play(seconds, "iperf3", "-c", stage.target, "-p", port, "-t", seconds, "-i", 0, *flags)
        stage.calm(2)


def _transfer(stage: Stage, streams: tuple[int, int], megabits: tuple[int, int]) -> None:
    count, total = stage.draw("streams", *streams), stage.draw("megabits", *megabits)
    _iperf(stage, stage.seconds(8, 12), "-P", count, "-b", f"{total * 1000 // count}K")


def _video(stage: Stage) -> None:
    rate, size = stage.draw("megabits", 3, 25), stage.choose("payload", 1200, 1316, 1328)
    _iperf(stage, stage.seconds(15, 25), "-u", "-b", f"{rate}M", "-l", size)


def _calls(stage: Stage) -> None:
    size = stage.choose("payload", 32, 92, 172)
    _iperf(
        stage, stage.seconds(15, 25), "-u", "--bidir", "-P", stage.draw("calls", 5, 40), "-b", size * 400, "-l", size
    )


def _queries(stage: Stage, rates: tuple[int, int], unknown_share: float) -> None:
    rng = stage.rng
    lines = (
        f"{rng.randbytes(6).hex()}.{ZONE} A"
        if rng.random() < unknown_share
        else f"{rng.choice(NAMES)} {rng.choice(('A', 'A', 'A', 'AAAA', 'AAAA', 'TXT'))}"
        for _ in range(50_000)
    )
    queries, seconds = stage.write("queries", "\n".join(lines)), stage.seconds(12, 18)
    _spread(stage, 20, 250)
    stage.calm(2)
    flags = f"-l {seconds} -c 250 -q 2000 -Q {stage.draw('rate', *rates)} {'-e' * rng.randint(0, 1)}".split()
    stage.play(seconds, "dnsperf", "-s", stage.target, "-d", queries, *flags)
    stage.calm(2)


def _authority(stage: Stage, rates: tuple[int, int], unknown_share: float) -> None:
    with name_server(stage, stage.network.server, stage.target):
        _queries(stage, rates, unknown_share)


def _resolving(stage: Stage) -> None:
    with resolver(stage):
        _queries(stage, (300, 1500), unknown_share=0.1)


# hping3 has no IPv6; the simulated scenarios cover those floods.
_IPV4 = (4,)

SCENARIOS = (
    Scenario("slowloris", "attack", "slowloris", partial(_slow_requests, mode="-H", sources=(1, 1))),
    Scenario("slowloris-botnet", "attack", "slowloris", partial(_slow_requests, mode="-H", sources=(4, 40))),
    Scenario("slow-body", "attack", "slowloris", partial(_slow_requests, mode="-B", sources=(1, 10))),
    Scenario("calm-site", "honest", None, _calm),
    Scenario("http-flood", "attack", "http-flood", partial(_http_flood, sources=(1, 3))),
    Scenario("syn-flood", "attack", "syn-flood", partial(_syn_flood, forged=True, rates=(1500, 8000)), _IPV4),
    Scenario("flash-crowd-exhausting", "overload", None, partial(_crowd, rates=(120, 200), roomy=False)),
    Scenario("syn-flood-weak", "attack", "syn-flood", partial(_syn_flood, forged=True, rates=(150, 500)), _IPV4),
    Scenario("syn-flood-single", "attack", "syn-flood", partial(_syn_flood, forged=False, rates=(500, 4000)), _IPV4),
    Scenario("http-flood-botnet", "attack", "http-flood", partial(_http_flood, sources=(20, 150))),
    Scenario("ack-flood", "attack", "ack-flood", lambda stage: _tcp_flood(stage, "-A"), _IPV4),
    Scenario("rst-flood", "attack", "rst-flood", lambda stage: _tcp_flood(stage, "-R"), _IPV4),
    Scenario("flash-crowd", "honest", None, partial(_crowd, rates=(70, 140), roomy=True)),
    Scenario("udp-flood", "attack", "udp-flood", _udp_flood, _IPV4),
    Scenario("icmp-flood", "attack", "icmp-flood", _icmp_flood, _IPV4),
    Scenario("fragment-flood", "attack", "fragment-flood", _fragment_flood, _IPV4),
    Scenario("port-scan", "honest", None, _port_scan, _IPV4),
    Scenario("load-test", "honest", None, _load_test),
    Scenario("download", "honest", None, partial(_transfer, streams=(1, 1), megabits=(40, 300))),
    Scenario("video", "honest", None, _video),
    Scenario("dns-server", "honest", None, partial(_authority, rates=(400, 3000), unknown_share=0.1)),
    Scenario("calls", "honest", None, _calls),
    Scenario("speed-test", "honest", None, partial(_transfer, streams=(4, 16), megabits=(100, 400))),
    Scenario("dns-resolver", "honest", None, _resolving),
    Scenario("dns-query-flood", "attack", "dns-query-flood", partial(_authority, rates=(8000, 15000), unknown_share=1)),
)
