"""`floodline analyze PATH...`: files of every kind, told by their content, and no false all-clear."""

import bz2
import gzip
import json
import lzma
import re
import subprocess

import pytest
from click.testing import CliRunner
from scapy.layers.inet import IP, TCP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapWriter

from floodline_collector.cli.files.analyze import analyze
from floodline_collector.runtime.inputs import Named, find_inputs
from floodline_collector.social.imports.fields import Columns
from floodline_common.errors import FloodlineError
from floodline_common.protocols import SYN, UDP
from floodline_common.unpacking import zstd
from support.commands import FLOODLINE
from support.flows import NOW, ROUTER, TARGET, data, ipfix, template, write_exports
from support.frames import MACS
from support.log_lines import ORDINARY, access_line, syslog_line
from support.needs import needs_programs
from support.stored_flows import WRITERS, Talk, nfdump_csv

RATE = 1000
FLOOD = [Talk(NOW + n / RATE, 0, f"198.18.{n % 251}.{n % 241}", 1024 + n * 7, size=40) for n in range(3 * RATE)]
QUIET = [Talk(NOW + n, 1, protocol=UDP, dst_port=4500, packets=20, size=500) for n in range(10)]
POST = {"created_at": "2027-01-15T08:00:00Z", "text": "hello"}


@pytest.fixture(autouse=True)
def untuned(monkeypatch):
    monkeypatch.setattr("floodline_collector.cli.files.analyze._tune_process", lambda: None)


def run(*arguments):
    return CliRunner().invoke(analyze, [*map(str, arguments), "--timezone", "UTC"], catch_exceptions=False)


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def assert_the_flood(result):
    [attack] = result["incidents"]
    assert (attack["targets"], attack["vectors"]) == ([TARGET], ["syn-flood"])
    assert attack["packets_per_second"] == pytest.approx(RATE, rel=0.2)


def messages():
    records = [(t.src, t.dst, 6, t.src_port, 80, SYN, 1, 40, *[round(t.start * 1000)] * 2) for t in FLOOD]
    return [ipfix(template(), data(records[n : n + 30]), exported=NOW + 4) for n in range(0, len(records), 30)]


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    frame = bytes(Ether(**MACS) / IP(src="198.18.0.0", dst=TARGET) / TCP(dport=80))
    with RawPcapWriter(str(path := tmp_path_factory.mktemp("flood") / "flood"), linktype=1) as file:
        file.write_header(None)
        for n, talk in enumerate(FLOOD):
            forged = frame[:28] + bytes([n % 251, n % 241]) + frame[30:34] + talk.src_port.to_bytes(2) + frame[36:]
            file.write_packet(forged, sec=NOW + n // RATE, usec=n % RATE * 1000)
    return path


@pytest.mark.parametrize("maker", WRITERS)
def test_one_flood_in_each_stored_format(tmp_path, maker):
    (tmp_path / "flows").write_text(WRITERS[maker](FLOOD))
    assert_the_flood(run_json(tmp_path / "flows"))


@needs_programs("nfpcapd", "nfdump")
def test_the_flood_as_nfcapd_stores_it(capture, tmp_path, monkeypatch):
    subprocess.run(["nfpcapd", "-r", capture, "-w", tmp_path], check=True, capture_output=True, timeout=60)
    assert_the_flood(run_json(tmp_path))
    [stored] = tmp_path.glob("nfcapd.2*")
    stored.write_bytes(gzip.compress(stored.read_bytes()))
    assert_the_flood(run_json(stored))
    stored.write_bytes(b"\x0c\xa5\x09\0" + bytes(99))
    assert run(stored).stdout.startswith(f"No verdict: {stored}: nfdump could not read it")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FloodlineError, match="apt install nfdump"):
        run(stored)


def test_a_folder_with_the_flood_in_three_forms_counts_it_once_and_lists_what_it_passed_over(capture, tmp_path):
    (tmp_path / "night").mkdir()
    (tmp_path / "night/a").write_bytes(zstd.compress(capture.read_bytes()))
    (tmp_path / "b").write_bytes(lzma.compress(b"".join(messages())))
    (tmp_path / "c").write_bytes(bz2.compress(nfdump_csv(FLOOD).encode()))
    (tmp_path / "notes").write_text("Ask the carrier.\n")
    (tmp_path / "rotated").touch()
    (tmp_path / "some.ttf").write_bytes(b"\0\1\0\0" + bytes(range(256)))
    assert_the_flood(result := run_json(tmp_path))
    assert [(one["kind"], one["records"]) for one in result["inputs"]] == [("packets", 3000), *[("flows", 3000)] * 2]
    assert [warning.split(": ")[:2] for warning in result["warnings"][:3]] == [
        [str(tmp_path / name), "passed over"] for name in ("notes", "rotated", "some.ttf")
    ]


def test_a_bad_file_in_a_folder_is_a_doubt_and_the_others_are_judged(capture, tmp_path):
    (tmp_path / "diary").write_text("date,comment\n3/4/2027,called the carrier\n")
    (tmp_path / "sheet").write_text(f"ts,sa,da,pr,ipkt,ibyt\n2027-01-15 08:00,198.18.0.1,{TARGET},6,1,40\n")
    (tmp_path / "stub").write_bytes(capture.read_bytes()[:10])
    with pytest.raises(FloodlineError, match=r"stub: .*cut off"):
        run(tmp_path)
    (tmp_path / "whole").write_bytes(capture.read_bytes())
    assert_the_flood(result := run_json(tmp_path))
    assert not result["conclusive"]
    assert {text.split(": ")[0] for text in result["warnings"]} == {
        str(tmp_path / n) for n in ("diary", "sheet", "stub")
    }


def test_a_file_beside_its_packed_self_counts_once(capture, tmp_path):
    (tmp_path / "flood").write_bytes(capture.read_bytes())
    (tmp_path / "flood.gz").write_bytes(gzip.compress(capture.read_bytes()))
    assert_the_flood(result := run_json(tmp_path))
    assert "a copy of" in result["warnings"][0]


def test_no_incidents_says_that_a_file_breaks_off(tmp_path):
    (path := tmp_path / "flows").write_bytes(gzip.compress(nfdump_csv(QUIET * 50).encode())[:-9])
    assert "cut off or damaged" in run(path).stdout


def test_exports_are_read_from_standard_input_and_hinted_at_under_the_wrong_flag(tmp_path):
    exports = write_exports(tmp_path / "exports", [(NOW + 4, ROUTER, message) for message in messages()])
    piped = gzip.compress(exports.read_bytes())
    done = subprocess.run([FLOODLINE, "analyze", "-", "--json"], input=piped, capture_output=True, timeout=600)
    assert_the_flood(json.loads(done.stdout))
    headline = run("--pcap", exports).stdout.splitlines()[0]
    assert headline.startswith("No verdict") and "--flows" in headline


def test_a_glob_after_a_flag_is_of_the_flags_kind_unless_a_file_is_plainly_another(tmp_path):
    for name, message in zip("ab", messages(), strict=False):
        write_exports(tmp_path / name, [(NOW, ROUTER, message)])
    (tmp_path / "c").write_text(access_line(NOW))
    inputs = run_json("--pcap", *sorted(tmp_path.iterdir()))["inputs"]
    assert [one["kind"] for one in inputs] == ["packets", "packets", "logs"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (syslog_line(NOW, ORDINARY), "logs"),
        ("[  1.234567] eth0: link up\n", "logs"),
        (json.dumps({"timestamp": NOW, "message": "slow"}), "logs"),
        (json.dumps({"time": NOW, "level": "warn", "user": "ann", "message": "slow"}), "logs"),
        (
            json.dumps({"time": NOW, "remote_addr": TARGET, "request": "GET /", "status": 200, "request_body": ""}),
            "logs",
        ),
        ("time,host,message\n2027-01-15 08:00:00,web1,slow\n", "logs"),
        (json.dumps({"timestamp": NOW, "author": "ann", "message": "slow"}), "posts"),
        (json.dumps({"messages": [POST]}, indent=1), "posts"),
        ("My export\nDate;Review Text\n2027-01-15 08:00:00;slow\n", "posts"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_logs_are_told_from_posts(tmp_path, text, kind, encoding):
    (tmp_path / "file").write_text(text, encoding)
    assert [tally.kind for tally in find_inputs([Named(tmp_path / "file")], Columns()).tallies] == [kind]


def test_a_table_of_unknown_columns_is_refused_with_their_names_until_they_are_given(tmp_path):
    (path := tmp_path / "export").write_text("Wann;Wer;Was\n2027-01-15 08:00:00;ann;langsam\n")
    with pytest.raises(FloodlineError, match=r"Wann, Wer, Was; .*--time-column and --text-column"):
        run(path)
    assert find_inputs([Named(path)], Columns("wann", "was")).tallies[0].kind == "posts"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (re.sub("#.*\n", "", WRITERS["zeek"](QUIET)), "list of connections"),
        ("time,src_ip,dst_ip,proto,bytes\n" + f"{NOW},198.18.0.1,{TARGET},udp,900\n" * 3, "list of connections"),
        (json.dumps([{"time": NOW, "host": "web1", "message": "slow"}] * 3, indent=2), "jq -c"),
    ],
)
def test_what_only_looks_like_a_log_gets_no_all_clear(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(FloodlineError, match=cause):
        run(tmp_path / "file")
    (tmp_path / "flows").write_text(WRITERS["zeek"](QUIET))
    assert "Did not look at 1 file" in run(tmp_path).stdout


def test_a_clouds_record_that_a_client_wrote_into_a_log_does_not_make_it_a_flow_log(tmp_path):
    row = WRITERS["vpc without a header"](QUIET).splitlines()[0]
    (tmp_path / "log").write_text(f"Oct 19 09:30:00 web1 sshd[1]: Invalid user {row}\n" * 9)
    assert find_inputs([Named(tmp_path / "log")], Columns()).tallies[0].kind == "logs"


def test_no_incidents_comes_with_what_was_looked_at(tmp_path):
    (path := tmp_path / "flows").write_text(WRITERS["zeek"](QUIET))
    verdict, covered, busiest = run(path).stdout.splitlines()
    assert verdict == "No incidents."
    assert covered.startswith("Looked at 10 flow records from 2027-01-15T08:00:00Z to 2027-01-15T08:00:1")
    assert busiest.startswith(f"Traffic to {TARGET} peaked at 2")
    result = run_json(path)
    assert (result["conclusive"], result["looked_at"]["busiest"][0]["target"]) == (True, TARGET)


def test_the_peak_among_a_thousand_quiet_addresses_is_counted_and_not_estimated(tmp_path):
    rows = ["ts,te,sa,da,sp,dp,pr,flg,ipkt,ibyt"]
    for number in range(16_000):
        time, address = 1_800_000_000 + number / 2000, f"10.{number % 250}.{number % 1000 // 250}.7"
        rows.append(f"{time},{time},198.18.0.{number % 199},{address},{1024 + number},443,6,27,3,1500")
    rows.append("1800000005.5,1800000005.5,198.18.1.1,10.0.2.7,999,443,6,27,56,28000")
    (path := tmp_path / "flows.csv").write_text("\n".join(rows))
    busiest = run_json(path)["looked_at"]["busiest"]
    assert [one["packets_per_second"] for one in busiest] == [20, 6, 6]
    assert (busiest[0]["target"], busiest[0]["bits_per_second"]) == ("10.0.2.7", 80_000)


def test_and_with_the_requests_and_any_surge(shared_data):
    verdict, covered, surge = run(shared_data / "access/blog-flash-crowd.log.gz").stdout.splitlines()
    assert (verdict, "of them requests" in covered, "surge" in surge) == ("No incidents.", True, True)


def test_a_protect_that_matches_nothing_is_the_headline(capture):
    headline = run(capture, "--protect", "192.0.2.0/24").stdout.splitlines()[0]
    assert headline.startswith("No verdict") and "nothing matched --protect" in headline and TARGET in headline


def test_so_is_a_file_that_could_mostly_not_be_used(tmp_path):
    (path := tmp_path / "dmesg").write_text("[  1.234567] eth0: link up\n" * 3 + access_line(NOW))
    result = run_json(path)
    assert not result["conclusive"] and "dmesg --time-format iso" in result["warnings"][0]


def test_so_is_a_log_with_no_message_to_judge(tmp_path):
    (path := tmp_path / "log").write_text(f"{json.dumps({'time': NOW, 'host': 'web1', 'what': 'table full'})}\n" * 3)
    assert run(path).stdout.startswith(f"No verdict: {path}: its lines hold no message")


def test_a_real_bots_floods_are_found_in_zeeks_log(shared_data):
    found = run_json(shared_data / "flow-records/iot23_mirai-34-1.conn.log.gz", "--protect", "192.168.1.0/24")
    floods = [one["start"][:16] for one in found["incidents"] if one["vectors"] == ["syn-flood"]]
    assert {"2018-12-21T21:04", "2018-12-22T08:22", "2018-12-22T10:50"} <= set(floods)
    assert {(*one["targets"], one["direction"]) for one in found["incidents"]} == {("192.168.1.195", "outbound")}


def test_a_log_whose_dates_may_be_read_either_way_gets_no_verdict_until_the_order_is_given(tmp_path):
    (path := tmp_path / "log").write_text("03/04/2027 09:30:00 up\n")
    assert "--day-first or --month-first" in run_json(path)["warnings"][0]
    assert run_json(path, "--day-first")["inputs"][0]["last"] == "2027-04-03T09:30:00Z"
