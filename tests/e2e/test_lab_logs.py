"""A real nginx in trouble, watched by one agent, or by one on its router and one on its host."""

import random
import subprocess
import threading
import time
from contextlib import ExitStack

import pytest

from floodline_training.lab.namespaces import SERVER, SERVER_NETWORK, Host, connect, routed_network
from floodline_training.lab.recorded.servers import web_site
from floodline_training.lab.recorded.stage import Stage
from floodline_training.lab.recorded.visitors import visitors
from floodline_training.lab.sources import EVENT, spread_connections
from support.agents import RunningAgent
from support.fleet import Collector
from support.lab import needs_namespaces
from support.log_lines import syslog_line, zoneless_line
from support.needs import needs_programs
from support.waiting import wait_for

pytestmark = [needs_namespaces, needs_programs("nginx", "wrk", "slowhttptest", "hping3", "nft", "tc")]

ROUTER = "203.0.113.1"
QUIETLY = {"seconds": 100, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
PACKETS_ONLY = f'[logs]\nenabled = false\n[capture]\ninterfaces = ["wan"]\n[packets]\nprotect = ["{SERVER_NETWORK[4]}"]'


class Lab:
    """A routed network with the collector on its router."""

    def __init__(self, stack, folder):
        self._stack, self._folder = stack, folder
        self.network = stack.enter_context(routed_network())
        stack.enter_context(self.network.router.entered())
        self.collector = Collector(folder / "collector")
        on_loopback, self.collector.address = self.collector.address, f"{ROUTER}:7469"
        self.collector.config.write_text(self.collector.config.read_text().replace(on_loopback, self.collector.address))
        stack.enter_context(self.collector)

    def agent(self, name, host, config, *arguments):
        agent = RunningAgent(host, self._folder / name, config, *arguments)
        self.collector.enrol(name, agent.state_dir)
        self._stack.enter_context(agent)

    def nginx(self):
        """Its stage and port."""
        (scratch := self._folder / "site").mkdir()
        stage = Stage(self.network, 4, random.Random(7), self._folder, scratch, 0.02, threading.Event())
        return stage, self._stack.enter_context(web_site(stage))

    def findings(self):
        with self.collector.store() as store:
            return [one.finding for one in store.incidents.between(0, time.time() + 60) if one.merged_into is None]

    def wait_for_finding(self, condition, what):
        def found():
            time.sleep(0.5)
            return next(filter(condition, self.findings()), None)

        return wait_for(found, what)


@pytest.fixture
def lab(tmp_path):
    with ExitStack() as stack:
        yield Lab(stack, tmp_path)


@pytest.fixture(params=["one agent", "two agents"])
def site(request, lab, tmp_path):
    logs = f'[logs]\njournal = false\ntimezone = "UTC"\nfiles = ["{tmp_path}/*.log"]'
    stage, port = lab.nginx()
    if request.param == "one agent":
        lab.agent("web1", lab.network.server, logs)
    else:
        lab.agent("gateway", lab.network.router, PACKETS_ONLY)
        lab.agent("web1", lab.network.server, logs, "--no-packets")
    return stage, port


def slowloris(client, url):
    client.start("slowhttptest", "-H", "-v", 0, "-u", url, "-l", 95, "-c", 3000, "-r", 150, "-i", 5, **QUIETLY)


def http_flood_from_a_botnet(client, url):
    spread_connections(client, 4, 100)
    http_flood(client, url)


def http_flood(client, url):
    client.run("tc", "-batch", "-", stdin="qdisc add dev eth0 root tbf rate 3mbit burst 32k latency 200ms\n")
    client.start("wrk", "-t1", "-c600", "-d95", "-H", "Connection: close", url, **QUIETLY)


@pytest.mark.parametrize("attack", [slowloris, http_flood, http_flood_from_a_botnet])
def test_an_attack_on_nginx_has_packets_and_logs_as_witnesses(lab, site, attack):
    stage, port = site
    attack(lab.network.client, stage.url(port))
    # The access log may show a flood of requests as well, and sooner.
    both = {"packets", "logs"}
    finding = lab.wait_for_finding(lambda one: one.kind == "attack" and both <= {*one.witnesses}, "a harmful attack")
    assert (finding.target, {*finding.witnesses} - {"requests"}) == (SERVER[4], both)
    assert any(votes.forest_a or votes.forest_b for votes in finding.votes)
    assert [votes.agent for votes in finding.votes if votes.logs] == ["web1"]


def test_a_crowd_that_exhausts_nginx_is_an_overload(lab, site):
    _, port = site
    with visitors(lab.network.client, 4, port, part=EVENT, rate=150, ramp=3, seed=1):
        lab.wait_for_finding(lambda one: one.kind == "overload" and one.end - one.start > 5, "an overload")
    assert {(finding.kind, finding.target) for finding in lab.findings()} == {("overload", "web1")}


def test_symptoms_on_another_host_do_not_count_for_the_attack(lab, tmp_path):
    log = tmp_path / "other.log"
    log.touch()
    with Host() as other:
        connect(other, "eth0", lab.network.router, "spare")
        other.ip("address add 203.0.113.77/32 dev eth0", f"route add {ROUTER} dev eth0")
        lab.network.router.ip("route add 203.0.113.77 dev spare")
        lab.agent("gateway", lab.network.router, PACKETS_ONLY)
        lab.agent("other", other, f'[logs]\njournal = false\nfiles = ["{log}"]', "--no-packets")
        lab.network.client.start(
            "hping3", "-q", "-n", "-S", "-p", 80, "-i", "u500", "-c", 150_000, SERVER[4], **QUIETLY
        )

        def both_are_open():
            with log.open("a") as file:
                file.write(syslog_line(time.time()))
            time.sleep(0.5)
            findings = {finding.kind: finding for finding in lab.findings()}
            return len(findings) == 2 and findings["attack"].end > findings["overload"].detected + 2 and findings

        findings = wait_for(both_are_open, "an attack and an overload")
    assert (findings["attack"].target, list(findings["attack"].witnesses)) == (SERVER[4], ["packets"])
    assert findings["overload"].target == "other"


def test_a_log_in_a_zone_behind_the_agents_opens_an_overload_of_now(lab, tmp_path):
    log, began = tmp_path / "kern.log", time.time()
    log.touch()
    lab.agent(
        "web1", lab.network.server, f'[logs]\njournal = false\ntimezone = "UTC"\nfiles = ["{log}"]', "--no-packets"
    )

    def is_open():
        with log.open("a") as file:
            file.write(zoneless_line(time.time() - 5 * 3600))
        time.sleep(0.5)
        return [finding for finding in lab.findings() if finding.start >= began - 1]

    assert [finding.kind for finding in wait_for(is_open, "an overload of now")] == ["overload"]
