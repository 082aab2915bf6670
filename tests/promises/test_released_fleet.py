"""An install of the first release is upgraded, the collector first and then its agent."""

import socket
import struct
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import RawPcapWriter

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_collector.store import connect
from floodline_common.times import format_time
from support import flows
from support.commands import assert_refused, floodline
from support.fleet import FLOODLINE_AGENT, Collector
from support.released import python
from support.waiting import free_port, wait_for
from support.witness import attacks, hear, syn_flood

USUAL_LINE = "web1 kernel: nf_conntrack: table full, dropping packet"
NEW_LINE = "web1 kernel: TCP: request_sock_TCP: Possible SYN flooding on port 80. Sending cookies."


class Install:
    """A collector's and an agent's folders, as the release left them."""

    def __init__(self, released, folder):
        self.folder, self.collector = folder, Collector(folder / "collector")
        self.state_dir, self.config, self.log = folder / "agent", folder / "agent.toml", folder / "agent.log"
        self.configure("")
        with released.installed(), self.collector:
            invitation = self.collector.run("agents", "invite", "edge")
            self.agent("enroll", input=invitation)
            self.token = self.collector.run("access", "token", "script").strip()

    def configure(self, sections):
        self.config.write_text(f'state_dir = "{self.state_dir}"\n[uplink]\ntimeout = 60\n{sections}')

    def agent(self, *arguments, **options):
        done = floodline(*arguments, "--config", self.config, program=FLOODLINE_AGENT, **options)
        assert done.returncode == 0, done.stderr

    @contextmanager
    def running_agent(self):
        command = [FLOODLINE_AGENT, "run", "--no-packets", "--config", self.config]
        with self.log.open("wb") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                wait_for(lambda: "connected" in self.log.read_text() or process.poll() is not None, "the agent")
                assert process.poll() is None, self.log.read_text()
                yield
            finally:
                process.terminate()

    def play_flood(self, target):
        """One second of 5,000 forged SYNs, from a file."""
        syn, path = bytes(IP(src="198.18.0.0", dst=target) / TCP(dport=80)), self.folder / "flood.pcap"
        with RawPcapWriter(str(path), linktype=101) as capture:
            capture.write_header(None)
            for n in range(5000):
                capture.write_packet(syn[:14] + struct.pack(">H", n) + syn[16:], sec=flows.NOW, usec=n * 200)
        self.agent("run", "--pcap", path)

    def get(self, path):
        url = f"http://127.0.0.1:{self.collector.web_port}/api/v1/{path}"
        answer = httpx.get(url, headers={"Authorization": f"Bearer {self.token}"}, timeout=60, trust_env=False)
        return answer.raise_for_status().json()

    def attack_on(self, target):
        found = (one for one in self.get("incidents")["incidents"] if one["kind"] == "attack")
        return next((one for one in found if one["targets"] == [target]), None)


@pytest.fixture
def install(released, tmp_path):
    return Install(released, tmp_path)


def test_the_released_agent_reports_a_flood_to_todays_collector(released, install):
    with install.collector:
        with released.installed():
            install.play_flood("192.0.2.7")
        attack = wait_for(lambda: install.attack_on("192.0.2.7"), "the attack")
    assert attack["vectors"] == ["syn-flood"]
    assert attack["packets_per_second"] == pytest.approx(5000, rel=0.2)


def test_todays_commands_leave_the_store_of_a_running_released_collector_alone(released, store_location, tmp_path):
    collector = Collector(tmp_path / "collector", db=store_location)
    with released.installed():
        collector.start()
    try:
        with closing(connect(store_location, (), create=False)) as database:
            wait_for(database.is_served, "the collector to begin its work")
        assert_refused(floodline("incidents", "list", "--db", store_location), "earlier release is running")
    finally:
        collector.stop()
    assert floodline("incidents", "list", "--db", store_location).returncode == 0


def test_the_spool_is_delivered_under_the_same_identity(released, install):
    with released.installed():
        install.play_flood("192.0.2.7")
    assert list(install.state_dir.glob("spool/*.notable"))
    spooled = set(install.state_dir.glob("spool/*-*"))
    install.configure(f'[logs]\nenabled = false\n[flows]\nlisten = "127.0.0.1:{free_port()}"\nexporters = "127.0.0.1"')
    with install.collector, install.running_agent():
        wait_for(lambda: not any(path.exists() for path in spooled), "the spool to empty")
        attack = wait_for(lambda: install.attack_on("192.0.2.7"), "the attack")
        assert [votes["agent"] for votes in install.get(f"incidents/{attack['id']}")["votes"]] == ["edge"]
    assert attack["packets_per_second"] == pytest.approx(5000, rel=0.2)


def test_what_the_agent_had_learnt_is_used(released, install):
    log, port = install.folder / "kern.log", free_port()
    with released.installed():
        python(Path(__file__).with_name("scripts") / "released_learn.py", install.state_dir, log, USUAL_LINE)
    witness = PacketWitness(PacketSettings())
    witness.load_state((install.state_dir / "usual-packets").read_bytes())
    window = attacks(hear(syn_flood(5000, 1), witness))[flows.TARGET]
    assert window.usual_packets_per_second == pytest.approx(200, rel=0.2)

    with log.open("a") as file:
        file.writelines(f"{format_time(time.time())} {line}\n" for line in (USUAL_LINE, NEW_LINE))
    install.configure(
        f'[logs]\nfiles = ["{log}"]\njournal = false\nkernel_counters = false\n'
        f'[flows]\nlisten = "127.0.0.1:{port}"\nexporters = "127.0.0.1"'
    )
    sources = iter(range(10**6))

    def export_and_look():
        """30 sampled SYNs, with neither their template nor their sampling rate."""
        now, numbers = time.time(), [next(sources) for _ in range(30)]
        times = round(now * 1000 - 100), round(now * 1000)
        records = [(0xC6120000 + n, flows.TARGET, 6, 1024 + n % 9999, 80, 2, 1, 40, *times) for n in numbers]
        exporter.sendto(flows.ipfix(flows.data(records), exported=now, sequence=numbers[0]), ("127.0.0.1", port))
        time.sleep(0.1)
        return install.attack_on(flows.TARGET)

    with install.collector, install.collector.store() as store, socket.socket(type=socket.SOCK_DGRAM) as exporter:

        def logs_heard():
            return [logs for heard in store.reports.between(0, time.time()) for logs in heard.report.conditions]

        with install.running_agent():
            attack = wait_for(export_and_look, "the attack")
            wait_for(lambda: any(logs.symptoms for logs in logs_heard()), "the symptom")
        # Taken as unsampled, the exports would come to 300 packets a second at most.
        assert attack["packets_per_second"] > 1000
        usual = install.get(f"incidents/{attack['id']}")["traffic"]["usual_packets_per_second"]
        assert usual == pytest.approx(200, rel=0.5)
        assert sum(logs.lines for logs in logs_heard()) == 2
        assert ["SYN flooding" in line.example for logs in logs_heard() for line in logs.symptoms] == [True]
