"""The real agent and collector on a test host, flooded from another."""

import itertools
import json
import os
import signal
import socket
import struct
import subprocess
import time

import pytest
from scapy.layers.inet import IP, TCP

from floodline_common.pcap import RAW_IP, pcap_header
from floodline_training.lab.namespaces import SERVER, SERVER_NETWORK, Host, direct_network, routed_network
from floodline_training.lab.sources import FORGER, forge_sources
from support.agents import RunningAgent
from support.fleet import FLOODLINE_AGENT, Collector, wait_for
from support.lab import needs_namespaces
from support.needs import needs_programs

pytestmark = [needs_namespaces, needs_programs("hping3", "nft")]

TARGET = socket.inet_aton(SERVER[4])
NO_LOGS = "[logs]\nenabled = false\n"
SYMPTOM = "nginx[7]: [alert] 7#7: 768 worker_connections are not enough\n"


def start_flood(client):
    forge_sources(client)
    command = "hping3", "-q", "-n", "-S", "-a", FORGER, "-p", 80, "-i", "u500", "-c", 100_000, SERVER[4]
    return client.start(*command, seconds=90, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def incidents(collector):
    return json.loads(collector.run("incidents", "list", "--json"))["incidents"]


def stored_attacks(collector):
    with collector.store() as store:
        return [one for one in store.incidents.between(0, time.time() + 60) if one.finding.kind == "attack"]


def check(host, config):
    output = host.run(FLOODLINE_AGENT, "check", "--json", "--config", config, check=False)
    return [(result["check"], result["outcome"], result["message"]) for result in json.loads(output)["checks"]]


def test_a_flood_on_a_test_host_becomes_an_incident(tmp_path):
    error_log = tmp_path / "error.log"
    error_log.touch()
    config = f'[logs]\njournal = false\nkernel_counters = false\nfiles = ["{error_log}"]'
    with direct_network() as network, network.server.entered(), Collector(tmp_path / "collector") as collector:
        agent = RunningAgent(network.server, tmp_path / "agent", config, env=["PYTHONPROFILEIMPORTTIME=1"])
        collector.enrol("web1", agent.state_dir)
        with agent:
            flood = start_flood(network.client)
            agent.wait_for_log(f"attack on {SERVER[4]}: syn-flood")

            def logs_are_heard():
                with error_log.open("a") as file:
                    file.write(SYMPTOM * 5)
                time.sleep(0.5)
                return any("logs" in attack.finding.witnesses for attack in stored_attacks(collector))

            wait_for(logs_are_heard, "an attack with symptoms")
            network.client.stop(flood)
            results = check(network.server, agent.config)
        (attack,) = [incident for incident in incidents(collector) if incident["kind"] == "attack"]

    assert (attack["targets"], attack["vectors"]) == ([SERVER[4]], ["syn-flood"])
    assert attack["witnesses"] == ["packets", "logs"]
    assert agent.process.returncode == 0
    assert (agent.state_dir / "usual-packets").stat().st_size

    assert {name for name, outcome, _ in results if outcome == "ok"} >= {"capture", "models", "logs", "collector"}
    assert [result for result in results if result[1] == "failed"] == []

    timed_imports = (line for line in agent.log.splitlines() if line.startswith("import time:"))
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in timed_imports}
    assert {"onnxruntime", "grpc", "numpy"} <= imported
    assert not imported & {"torch", "sklearn", "gensim", "scapy", "transformers", "floodline_collector"}


def test_a_router_is_told_to_list_its_networks_and_takes_them_on_a_reload(tmp_path):
    with routed_network() as network, RunningAgent(network.router, tmp_path, NO_LOGS) as agent:
        assert "list the networks that it routes" in agent.log
        agent.wait_for_notification("WATCHDOG=1")

        agent.configure(NO_LOGS + '[capture]\nsampling = 0\ninterface = "wan"')
        agent.process.send_signal(signal.SIGHUP)
        agent.wait_for_log("the old settings stay in force")
        assert "capture.sampling" in agent.log and "capture.interface: unknown key" in agent.log

        # This one is valid until the sources are built from it.
        agent.configure(f'models = "{tmp_path}/none"\n{NO_LOGS}')
        agent.process.send_signal(signal.SIGHUP)
        agent.wait_for_log("no such folder of models")
        assert agent.log.count("protecting its own addresses") == 2

        (tmp_path / "networks_list").write_text(SERVER_NETWORK[4])
        agent.configure(NO_LOGS + '[packets]\nprotect_files = ["networks_list"]')
        agent.process.send_signal(signal.SIGHUP)
        agent.wait_for_log("INFO reloaded")
        agent.wait_for_notification("RELOADING=1")
        start_flood(network.client)
        agent.wait_for_log(f"attack on {SERVER[4]}: syn-flood")
    assert "Traceback" not in agent.log


def test_a_capture_is_played_to_the_collector_as_if_it_were_live(tmp_path):
    syn = bytes(IP(src="198.18.0.0", dst=SERVER[4]) / TCP(dport=80))
    records = (
        struct.pack("<4I", 1_000_000_000, number * 200, 40, 40) + syn[:14] + struct.pack(">H", number) + syn[16:]
        for number in range(5000)
    )
    capture = tmp_path / "old.pcap"
    capture.write_bytes(pcap_header(65535, RAW_IP) + b"".join(records))
    log = tmp_path / "old.log"
    log.write_text("".join(f"2001-09-09T01:46:4{second}Z web1 {SYMPTOM}" for second in range(5)))
    began = time.time()
    with Host() as host, host.entered(), Collector(tmp_path / "collector") as collector:
        agent = RunningAgent(host, tmp_path / "agent", "[uplink]\ntimeout = 60", "--pcap", capture, "--logs", log)
        collector.enrol("player", agent.state_dir)
        with agent:
            assert agent.process.wait(120) == 0
        heard_twice = ["packets", "logs"]
        (attack,) = wait_for(
            lambda: [one for one in stored_attacks(collector) if list(one.finding.witnesses) == heard_twice]
        )
    assert attack.finding.start > began
    assert "old.pcap: 5,000 frames, 0 skipped" in agent.log


def test_a_flood_in_flow_records_is_logged_by_an_agent_that_captures_nothing(tmp_path):
    config = f'{NO_LOGS}[flows]\nlisten = "127.0.0.1:2055"\nexporters = "127.0.0.1"'
    with Host() as host, RunningAgent(host, tmp_path, config, "--no-packets") as agent, host.entered():
        sequence = itertools.count(0, 30)

        def export_and_look():
            """NetFlow v5, sampled 1 in 100: 30 SYNs, each from a new source."""
            first, (seconds, fraction) = next(sequence), divmod(time.time(), 1)
            header = struct.pack(">HHIIII2xH", 5, 30, 10**6, int(seconds), int(fraction * 1e9), first, 100)
            records = (
                struct.pack(">I4s8x4IHHxBB9x", 0xC6120000 + n, TARGET, 1, 40, 10**6, 10**6, 1024 + n % 9999, 80, 2, 6)
                for n in range(first, first + 30)
            )
            with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as exporter:
                exporter.sendto(header + b"".join(records), ("127.0.0.1", 2055))
            time.sleep(0.1)
            return f"attack on {SERVER[4]}: syn-flood" in agent.log

        wait_for(export_and_look, "the attack vote")
    assert (agent.state_dir / "usual-flows").exists()


def test_check_says_how_to_mend_what_is_wrong(tmp_path):
    config = tmp_path / "agent.toml"
    config.write_text(f'state_dir = "{tmp_path}"\n{NO_LOGS}[capture]\ninterfaces = ["eth7", "lo"]')
    with Host() as host:
        without_raw_sockets = "setpriv", "--bounding-set=-net_raw", FLOODLINE_AGENT, "check", "--config", config
        process = host.start(*without_raw_sockets, seconds=120, stdout=subprocess.PIPE, text=True)
        failures = [line for line in process.communicate()[0].splitlines() if line.startswith("failed")]
    assert process.returncode == 1
    for failure, remedy in zip(failures, ["set [capture] interfaces", "CAP_NET_RAW", "enroll"], strict=True):
        assert remedy in failure


def test_check_under_sudo_reads_logs_as_the_agents_user(tmp_path):
    state, secret, config = tmp_path / "state", tmp_path / "secret.log", tmp_path / "agent.toml"
    state.mkdir()
    os.chown(state, 65534, 65534)
    secret.touch(0o600)
    config.write_text(f'state_dir = "{state}"\n[logs]\njournal = false\nfiles = ["{secret}"]')
    with Host() as host:
        results = check(host, config)
    (failure,) = [message for name, outcome, message in results if (name, outcome) == ("logs", "failed")]
    assert "Permission denied" in failure and "usermod" in failure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--interface", "eth7"], "there is no interface eth7; there are: lo"),
        (["--no-packets", "--no-logs"], "there is nothing to watch"),
        (["--logs", "gone.log"], "gone.log: No such file"),
        (["--pcap", __file__], "not a pcap or pcapng capture"),
    ],
)
def test_a_slip_on_the_command_line_gets_one_line(tmp_path, arguments, message):
    (tmp_path / "agent.toml").touch()
    with Host() as host:
        command = FLOODLINE_AGENT, "run", "--config", tmp_path / "agent.toml", "--state-dir", tmp_path, *arguments
        process = host.start(*command, seconds=120, stderr=subprocess.PIPE, text=True)
        (line,) = process.communicate()[1].splitlines()
    assert process.returncode == 1
    assert message in line
