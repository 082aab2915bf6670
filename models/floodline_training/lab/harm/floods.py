"""The floods of the matrix. They are light, since the links and servers that they meet are small."""

from collections.abc import Callable

from floodline_training.lab.harm.services import RATE_LIMIT
from floodline_training.lab.namespaces import Word
from floodline_training.lab.recorded.servers import ZONE
from floodline_training.lab.recorded.stage import Stage
from floodline_training.lab.recorded.visitors import BROWSERS
from floodline_training.lab.sources import FORGER, forge_sources, spread_connections

Flood = tuple[list[Word], float]
"""A command for the client, and about how many bits a second it sends."""

_FRAME = 14 + 20


def _hping(stage: Stage, seconds: int, rates: tuple[int, int], size: int, *flags: Word) -> Flood:
    rate = stage.draw("rate", *rates)
    forge_sources(stage.network.client, stage.draw("sources", 300, 3000), stage.rng.getrandbits(32))
    pace = "-i", f"u{1_000_000 // rate}", "-c", rate * seconds
    return ["hping3", "-q", "-n", *flags, "-a", FORGER, *pace, stage.target], rate * (_FRAME + size) * 8


def _syn(stage: Stage, seconds: int, port: int, bottleneck: str) -> Flood:
    return _hping(stage, seconds, (1000, 2000), 20, "-S", "-p", port)


def _udp(stage: Stage, seconds: int, port: int, bottleneck: str) -> Flood:
    size = stage.draw("payload", 500, 1400)
    return _hping(stage, seconds, (800, 1500), 8 + size, "--udp", "-p", stage.choose("to", "443", "++1024"), "-d", size)


def _spread(stage: Stage, low: int, high: int) -> None:
    spread_connections(stage.network.client, 4, stage.draw("sources", low, high), stage.rng.getrandbits(32))


def _http(stage: Stage, seconds: int, port: int, bottleneck: str) -> Flood:
    _spread(stage, *((1, 2) if bottleneck == RATE_LIMIT else (10, 150)))
    connections, rate = stage.draw("connections", 150, 300), stage.draw("rate", 300, 600)
    pause = 1000 * connections // rate
    script = f"function delay() return math.random({pause // 2}, {pause * 3 // 2}) end\n"
    script += 'function request() return wrk.format(nil, "/search?q=" .. math.random(1e9)) end\n'
    headers = "-H", f"User-Agent: {stage.rng.choice(BROWSERS)}", "-H", "Connection: close"
    load = "-t1", f"-c{connections}", f"-d{seconds}", "-s", stage.write("w.lua", script)
    # A request takes about six packets.
    return ["wrk", *load, *headers, stage.url(port)], rate * 600 * 8


def _slow(stage: Stage, seconds: int, port: int, bottleneck: str) -> Flood:
    _spread(stage, 1, 40)
    load = "-c", stage.draw("connections", 600, 1000), "-r", stage.draw("rate", 100, 200), "-i", stage.draw("gap", 2, 5)
    return ["slowhttptest", stage.choose("mode", "-H", "-B"), "-v", 0, "-u", stage.url(port), "-l", seconds, *load], 0


def _queries(stage: Stage, seconds: int, port: int, bottleneck: str) -> Flood:
    _spread(stage, 20, 250)
    names = stage.write("queries", "\n".join(f"{stage.rng.randbytes(6).hex()}.{ZONE} A" for _ in range(20_000)))
    rate = stage.draw("rate", 2500, 4000)
    load = "-l", seconds, "-c", 250, "-q", 20_000, "-t", 1, "-Q", rate
    return ["dnsperf", "-s", stage.target, "-d", names, *load], rate * (_FRAME + 50) * 8


FLOODS: dict[str, Callable[[Stage, int, int, str], Flood]] = {
    "syn": _syn,
    "udp": _udp,
    "http": _http,
    "slow": _slow,
    "queries": _queries,
}
