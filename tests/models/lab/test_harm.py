"""Severity against what clients met: five simulated cases from files to incidents, and the lab's matrix."""

from datetime import UTC, datetime

import pytest
from click.testing import CliRunner

from floodline_agent.offline import FileOptions, judge_files
from floodline_common.inputs import InputTally
from floodline_common.times import format_time
from floodline_training.cli import main
from floodline_training.lab.harm.agreement import fused
from floodline_training.lab.harm.matrix import CELLS, record
from floodline_training.lab.recorded.scenarios import TOOLS
from floodline_training.lab.simulated.pcap import write_pcap
from support.evidence import T0
from support.lab import needs_namespaces
from support.needs import needs_programs
from support.visits import Site

CURL, PROXY, SCANNER = "198.51.100.7", "198.51.100.9", "198.51.100.66"


def said(folder, site, *logs):
    write_pcap(folder / "packets.pcap", site.packets())
    tallies = [InputTally(folder / "packets.pcap", "packets")]
    for number, lines in enumerate(logs):
        (path := folder / f"{number}.log").write_text("".join(f"{line}\n" for _, line in sorted(lines)))
        tallies.append(InputTally(path, "logs"))
    return fused(list(judge_files(tallies, FileOptions(timezone="UTC"))))


def logged(time, client, path, status):
    stamp = datetime.fromtimestamp(T0 + time, UTC)
    return time, f'{client} - - [{stamp:%d/%b/%Y:%H:%M:%S} +0000] "GET {path} HTTP/1.1" {status} 612 "-" "curl/8.5.0"'


def test_a_udp_flood_that_chokes_a_link_upstream_is_critical(tmp_path):
    site = Site()
    site.loop(0, 10, CURL)
    site.forged_udp(10, 30, 1000)
    (attack,) = said(tmp_path, site).findings
    assert (attack.kind, attack.harm, attack.level) == ("attack", "down", "critical")


def test_an_access_log_of_those_that_got_through_a_lossy_link_does_not_make_a_flood_absorbed(tmp_path):
    site, access = Site(), []
    for time in site.times(0, 45, 4):
        site.visit(time, client := site.stranger(), pause=0.7 * (time > 15))
        access.append(logged(time, client, "/", 200))
    site.forged_udp(15, 45, 500)
    (attack,) = said(tmp_path, site, access).findings
    assert (attack.harm, attack.level) == ("host suffering", "high")
    assert "lose packets on their way in" in attack.symptoms[0].example


def test_a_stopped_server_is_down_and_no_attack(tmp_path):
    site = Site()
    site.loop(0, 10, CURL)
    site.loop(10, 70, CURL, met="refusal")
    (outage,) = said(tmp_path, site).findings
    assert outage.kind != "attack"
    assert (outage.harm, outage.level, outage.harmed[0].cause) == ("down", "critical", "refuses connections")


def test_a_restart_of_a_few_seconds_is_no_incident(tmp_path):
    site = Site()
    site.visits(0, 10, 10)
    site.visits(10, 15, 10, met="refusal")
    site.visits(15, 40, 10)
    assert said(tmp_path, site).findings == []


def test_a_syn_flood_that_cookies_absorb_wakes_nobody(tmp_path):
    site, warning = Site(), "kernel: TCP: request_sock_TCP: Possible SYN flooding on port 443. Sending cookies."
    site.loop(0, 20, CURL)
    site.forged_syns(8, 20, 2000)
    verdict = said(tmp_path, site, [(time, f"{format_time(T0 + time)} web1 {warning}") for time in range(8, 20)])
    assert [(one.kind, one.harm) for one in verdict.findings] == [("attack", "absorbed")]
    assert verdict.findings[0].symptoms
    assert not verdict.pages


def test_bots_behind_a_proxy_that_leave_everybody_waiting_wake_somebody(tmp_path):
    site = Site()
    site.loop(0, 15, PROXY)
    site.visits(15, 40, 60, PROXY, wait=4)
    assert said(tmp_path, site).pages


def test_a_scanner_that_meets_a_rate_limit_wakes_nobody(tmp_path):
    site, access, errors = Site(), [], []
    for time in site.times(0, 60, 2):
        site.visit(time, client := site.stranger())
        access.append(logged(time, client, "/", 200))
    for number, time in enumerate(site.times(20, 50, 30)):
        site.visit(time, SCANNER)
        access.append(logged(time, SCANNER, f"/backup{number}.zip", 503 if number % 6 else 404))
        stamp = datetime.fromtimestamp(T0 + time, UTC)
        limited = f'[error] 7#7: *{number} limiting requests, excess: 20.5 by zone "each", client: {SCANNER}'
        errors.append((time, f"{stamp:%Y/%m/%d %H:%M:%S} {limited}"))
    assert all(finding.level == "low" for finding in said(tmp_path, site, access, errors).findings)


def test_bots_that_only_the_access_log_convicts_are_not_clients_that_are_served(tmp_path):
    site, access = Site(), []
    for number, time in enumerate(site.times(0, 20, 150)):
        site.visit(time, bot := f"198.18.0.{1 + number % 100}")
        access.append(logged(time, bot, f"/search?q={site.rng.getrandbits(30)}", 200))
    assert {(one.kind, one.harm) for one in said(tmp_path, site, access).findings} == {("attack", "unknown")}


@needs_namespaces
@needs_programs("tcpdump", "nft", "tc", *TOOLS)
def test_the_matrix_holds_a_recorded_run_against_its_client(tmp_path):
    name = "dns-none-server-stopped-router"
    assert len(list(record([cell for cell in CELLS if cell.name == name], tmp_path, 1, at_once=1, length=0.1))) == 1
    result = CliRunner().invoke(main, ["harm", "--out", str(tmp_path), "--only", name])
    assert result.exit_code == 0, result.output
    # The client fails, for too short a time to be more than a restart.
    assert "| the server stopped | 1 | 1 | 0 |" in result.output


@pytest.mark.parametrize("pattern", ["nonsense", "web"])
def test_an_unknown_run_is_named(pattern, tmp_path):
    result = CliRunner().invoke(main, ["harm", "--out", str(tmp_path), "--only", pattern])
    assert result.exit_code == 1
    assert f"no run is called {pattern}" in result.output
