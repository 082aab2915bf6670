"""`floodline analyze`, as a user runs it."""

import shutil
import subprocess
from datetime import datetime

import pytest
from scapy.layers.inet import IP, TCP
from scapy.utils import RawPcapWriter

from floodline_common.times import format_time
from support.commands import assert_refused, floodline, floodline_json
from support.evidence import T0, VICTIM
from support.needs import needs_programs

SYMPTOM = "kernel: nf_conntrack: table full, dropping packet"
SYN = bytes(IP(src="198.18.0.0", dst=VICTIM) / TCP(dport=80))


def write_flood(path, *starts):
    """Two seconds of forged SYNs from each start."""
    with RawPcapWriter(str(path), linktype=101) as capture:
        capture.write_header(None)
        for start in starts:
            for n in range(1200):
                forged = SYN[:14] + bytes([n % 251, n % 241]) + SYN[16:20] + (1024 + n * 37).to_bytes(2) + SYN[22:]
                capture.write_packet(forged, sec=start + n // 600, usec=n % 600 * 1666)
    return path


def write_symptoms(path, start):
    path.write_text("".join(f"{format_time(start + n / 2)} web1 {SYMPTOM}\n" for n in range(40)))
    return path


@pytest.fixture(scope="module")
def flood(tmp_path_factory):
    return write_flood(tmp_path_factory.mktemp("flood") / "flood.pcap", T0)


def test_symptoms_raise_a_flood_and_analysing_again_adds_nothing(flood, tmp_path):
    alone = floodline_json("analyze", "--pcap", flood)
    assert alone["inputs"][0] | {"kind": "packets", "records": 1200, "skipped": 0} == alone["inputs"][0]
    [attack] = alone["incidents"]
    assert (attack["targets"], attack["vectors"], attack["harm"]) == ([VICTIM], ["syn-flood"], "unknown")
    assert attack["start"] == format_time(T0)
    both = ["--pcap", flood, "--logs", write_symptoms(tmp_path / "kern.log", T0), "--db", tmp_path / "kept.db"]
    [hurting] = floodline_json("analyze", *both)["incidents"]
    assert hurting["witnesses"] == ["packets", "logs"]
    assert hurting["severity"] > attack["severity"]
    assert "SYN flood on 192.0.2.7" in floodline("analyze", *both).stdout
    assert floodline_json("incidents", "list", "--db", tmp_path / "kept.db")["incidents"] == [hurting]


def test_protect_limits_the_targets(flood):
    assert floodline_json("analyze", "--pcap", flood, "--protect", "203.0.113.0/24")["incidents"] == []


def test_inputs_that_do_not_overlap_are_each_judged_and_said_to(flood, tmp_path):
    result = floodline_json("analyze", "--pcap", flood, "--logs", write_symptoms(tmp_path / "old.log", T0 - 10**6))
    assert [incident["kind"] for incident in result["incidents"]] == ["overload", "attack"]
    assert any("old.log" in warning and "does not overlap" in warning for warning in result["warnings"])


def test_a_capture_may_jump_by_years_be_cut_off_or_hold_nothing(flood, tmp_path):
    jumping = write_flood(tmp_path / "jumping.pcap", T0, T0 - 10**8)
    assert len(floodline_json("analyze", "--pcap", jumping)["incidents"]) == 2
    (tmp_path / "cut.pcap").write_bytes(flood.read_bytes()[:-20])
    cut = floodline_json("analyze", "--pcap", tmp_path / "cut.pcap")
    assert (len(cut["incidents"]), len(cut["warnings"])) == (1, 1)
    assert floodline_json("analyze", "--pcap", write_flood(tmp_path / "none.pcap"))["incidents"] == []


@pytest.mark.parametrize("flag", ["--pcap", "--flows", "--logs", "--posts"])
def test_a_missing_empty_or_wrong_file_gets_one_line(flag, flood, tmp_path):
    (tmp_path / "empty").touch()
    wrong = write_symptoms(tmp_path / "wrong", T0) if flag in ("--pcap", "--flows") else flood
    for path in (tmp_path / "missing", tmp_path / "empty", wrong):
        assert_refused(floodline("analyze", flag, path), path)


def test_a_bad_flag_or_key_gets_one_line(flood, tmp_path):
    assert_refused(floodline("analyze"), "--pcap")
    assert_refused(floodline("analyze", "--pcap", flood, "--protect", "everything"), "--protect")
    assert_refused(floodline("analyze", "--pacp", flood), "--pacp")
    (tmp_path / "bad.toml").write_text("colour = 1\n[vote]\nwindow = 'soon'\n")
    assert_refused(floodline("serve", "--config", tmp_path / "bad.toml"), "bad.toml", "colour", "vote.window")


def test_a_flood_that_fills_the_named_link_is_critical(tmp_path):
    capture = write_flood(tmp_path / "flood.pcap", T0)
    levels = [
        floodline_json("analyze", "--pcap", capture, "--link", link)["incidents"][0]["level"] for link in ("1G", "200k")
    ]
    assert levels == ["low", "critical"]
    assert_refused(floodline("analyze", "--pcap", capture, "--link", "100"), "--link", "100M")


def test_the_incident_and_explain_give_the_detectors_reasons(tmp_path):
    capture, db = write_flood(tmp_path / "flood.pcap", T0), tmp_path / "floodline.db"
    [attack] = floodline_json("analyze", "--pcap", capture, "--db", db)["incidents"]
    assert len(attack["reasons"]) in (2, 3)
    shown = " ".join(floodline("incidents", "show", attack["id"], "--db", db).stdout.split())
    assert all(reason in shown for reason in attack["reasons"])
    explained = floodline_json("explain", VICTIM, "--at", format_time(T0 + 1), "--db", db)
    assert any(one["reasons"] and "; ".join(one["reasons"]) in explained["verdict"] for one in explained["readings"])


def test_real_short_captures_are_told_apart(shared_data):
    [attack] = floodline_json("analyze", "--pcap", shared_data / "packets/attack/stopddos_snmp-amp.pcap")["incidents"]
    assert attack["vectors"][0] == "snmp-amplification"
    assert floodline_json("analyze", "--pcap", shared_data / "packets/benign/ndpi_fix2.pcap")["incidents"] == []


@needs_programs("editcap")
def test_a_real_flood_with_symptoms_during_a_real_outage_is_critical(shared_data, tmp_path):
    original, moved = shared_data / "packets/attack/stopddos_syn-spoofed.pcap", tmp_path / "moved.pcap"
    [alone] = floodline_json("analyze", "--pcap", original)["incidents"]
    assert (alone["kind"], alone["targets"], alone["vectors"]) == ("attack", ["10.10.10.10"], ["syn-flood"])
    two_am = datetime.fromisoformat("2019-05-22T02:00Z").timestamp()
    shift = round(two_am - datetime.fromisoformat(alone["start"]).timestamp())
    subprocess.run([shutil.which("editcap"), "-t", str(shift), original, moved], check=True)
    files = ["--pcap", moved, "--logs", write_symptoms(tmp_path / "kern.log", two_am)]
    [hurting] = floodline_json("analyze", *files)["incidents"]
    found = floodline_json("analyze", *files, "--posts", shared_data / "posts/m1.jsonl")["incidents"]
    [noticed] = [incident for incident in found if incident["kind"] == "attack"]
    assert (noticed["witnesses"], noticed["level"]) == (["packets", "logs", "posts"], "critical")
    assert alone["severity"] < hurting["severity"] < noticed["severity"]
    assert any(i["kind"] == "outage" and i["detected"].startswith("2019-05-22T00") for i in found)
