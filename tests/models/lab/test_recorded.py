import json
from ipaddress import ip_address, ip_network

import pytest
from click.testing import CliRunner
from scapy.layers.inet import IP, TCP
from scapy.utils import rdpcap

from floodline_common.errors import FloodlineError
from floodline_training.cli import main
from floodline_training.lab.namespaces import CLIENT, CROWD
from floodline_training.lab.recorded.recordings import load_recordings
from floodline_training.lab.recorded.scenarios import TOOLS
from support.lab import needs_namespaces
from support.needs import needs_programs


@needs_namespaces
@needs_programs("tcpdump", "nft", "tc", *TOOLS)
def test_a_run_holds_headers_a_label_logs_and_counters(tmp_path):
    arguments = ["lab", "--out", str(tmp_path), "--only", "syn-flood-weak", "--only", "video", "--length", "0.08"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    flood, *videos = load_recordings(tmp_path)
    assert [(run.label.kind, run.label.ip_version, run.logs) for run in videos] == [
        ("honest", 4, []),
        ("honest", 6, []),
    ]

    packets = rdpcap(str(flood.capture))
    assert max(len(packet.original) for packet in packets) <= 128
    inbound = [packet for packet in packets if TCP in packet and packet[IP].dst == flood.label.target]
    assert all(p[IP].src == CLIENT[4] or ip_address(p[IP].src) in ip_network(CROWD[4]) for p in inbound)
    forged = [packet for packet in inbound if packet[IP].src.startswith("198.19.")]
    assert len(forged) > 20
    assert {str(packet[TCP].flags) for packet in forged} == {"S"}
    assert (flood.label.vector, flood.label.start) == ("syn-flood", pytest.approx(float(forged[0].time), abs=1e-5))
    assert '"GET /' in (flood.folder / "access.log").read_text()
    assert "SyncookiesSent" in json.loads(flood.counters.read_text().splitlines()[0])["netstat"]


def test_an_unknown_scenario_is_named():
    result = CliRunner().invoke(main, ["lab", "--only", "nonsense"])
    assert result.exit_code == 1
    assert "no scenario is called nonsense" in result.output


def test_a_broken_label_is_named(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "label.json").write_text('{"version": 2}')
    with pytest.raises(FloodlineError, match=r"label\.json: not a lab label"):
        load_recordings(tmp_path)


def test_simulated_runs_take_the_same_form_and_say_what_they_are(tmp_path):
    result = CliRunner().invoke(main, ["lab", "--simulated", "--out", str(tmp_path), "--only", "ntp-amplification"])
    assert result.exit_code == 0, result.output
    (run,) = load_recordings(tmp_path)
    assert (run.folder.name, run.label.vector) == ("simulated-ntp-amplification", "ntp-amplification")
    assert any(packet.sport == 123 for packet in rdpcap(str(run.capture), count=5000) if "UDP" in packet)
