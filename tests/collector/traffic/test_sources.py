import csv
import io
import json
from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
from mmdb_writer import MMDBWriter
from netaddr import IPSet

from floodline_collector.store import open_store
from floodline_collector.traffic.owners import Owner, Owners, owners_in
from floodline_collector.traffic.sources import attack_sources
from floodline_common.errors import FloodlineError
from floodline_common.times import format_time
from floodline_proto.traffic import MOST_SOURCES
from support.commands import floodline
from support.traffic import HOST, OUTSIDE, START, attack_in, reflection, stream, witnessed

CLIENT = "192.0.2.53"


def listed(store, reports, agent="edge"):
    return attack_sources(store, attack_in(store, reports, agent).finding).document(Owners())


def test_every_reflector_is_kept_once_however_many_agents_see_it(store):
    queries = stream(HOST, CLIENT, seconds=10, size=76, protocol=17)
    answers = stream(CLIENT, start=START + 0.01, seconds=10, size=76, protocol=17)
    queries.dst_port[:] = answers.src_port[:] = 123
    reports = witnessed(reflection(), queries, answers)
    attack_in(store, deepcopy(reports)[::-1], "web1")
    found = listed(store, reports)
    assert (found["count"], found["packets"], found["trust"]) == (300, pytest.approx(30_000, abs=30), "reflectors")
    first, second = found["sources"][:2]
    assert (first["address"], first["packets"], first["bytes"], first["source_port"]) == (
        OUTSIDE,
        15050,
        15050 * 468,
        123,
    )
    assert (first["first_seen"], second["packets"]) == (format_time(START), 50)
    assert format_time(START + 9.7) < second["last_seen"] < format_time(START + 10.001)
    store.sources.expire(START + 11)
    assert store.sources.of_attack(HOST, 0, 2 * START) == []


@pytest.mark.parametrize(("bots", "trust"), [(2**24, "forged"), (60, "unproven")])
def test_a_syn_flood_lists_no_honest_client_and_says_if_it_is_forged(bots, trust):
    rng = np.random.default_rng(0)
    flood, heavy = stream("10.0.0.0", rate=10_000, seconds=6, size=40), stream(rate=500, start=START + 4, seconds=2)
    flood.src_lo += rng.integers(bots, size=len(flood), dtype=np.uint64)
    opens, goes_on = stream(CLIENT, rate=5, seconds=6, size=60), stream(CLIENT, rate=25, seconds=6, size=52)
    for packets, flags in ((flood, 2), (heavy, 2), (opens, 2), (goes_on, 16)):
        packets.tcp_flags[:], packets.dst_port[:] = flags, 80
        packets.src_port[:] = rng.integers(1024, 65536, len(packets))
    with closing(open_store(":memory:")) as store:
        found = listed(store, witnessed(flood, heavy, opens, goes_on))
    senders = {source["address"]: source["packets"] for source in found["sources"]}
    assert (found["trust"], found["count"], CLIENT in senders) == (trust, min(bots + 1, MOST_SOURCES), False)
    assert senders[OUTSIDE] == pytest.approx(1000, rel=0.4)
    assert found["packets"] + found["other_packets"] == pytest.approx(61_000, rel=0.01)


def test_calm_traffic_sends_no_address_of_a_client():
    assert not any(report.sources for report in witnessed(stream()))


def mmdb(path, record, version=4):
    writer = MMDBWriter(ip_version=version, ipv4_compatible=version == 6)
    writer.insert_network(IPSet(["198.18.0.0/24"]), record)
    writer.to_db_file(str(path))
    return path


def test_owners_are_read_from_each_vendors_layout(tmp_path):
    path = mmdb(tmp_path / "a", {"asn": "AS64500", "as_name": "Example", "country": "Norway", "country_code": "NO"})
    with owners_in([path]) as owners:
        assert [owners.of(OUTSIDE), owners.of(HOST), owners.of("2001:db8::1")] == [
            (64500, "Example", "NO"),
            Owner(),
            Owner(),
        ]
    for content in (b"", b"\x1f\x8b not a database"):
        path.write_bytes(content)
        with pytest.raises(FloodlineError, match=f"{path}.*not an MMDB file"), owners_in([path]):
            pass


def test_the_abuse_report_names_owners_and_holds_no_formula(tmp_path):
    files = [
        mmdb(tmp_path / "asn", {"autonomous_system_number": 64500, "autonomous_system_organization": "=cmd|x"}, 6),
        mmdb(tmp_path / "country", {"country": {"iso_code": "NO", "names": {"en": "Norway"}}}, 6),
    ]
    config = tmp_path / "collector.toml"
    config.write_text(f'db = "{tmp_path}/db"\n[traffic]\nmmdb = {json.dumps(list(map(str, files)))}')
    with closing(open_store(f"{tmp_path}/db")) as store:
        incident = attack_in(store, witnessed(reflection(seconds=3)))
    done = floodline("incidents", "sources", incident.id, "--config", config)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert (len(rows), rows[1]["asn"], "real servers" in done.stderr) == (300, "", True)
    expected = {"asn": "64500", "as_name": "'=cmd|x", "country": "NO", "target": HOST, "vectors": "ntp-amplification"}
    assert rows[0] | expected == rows[0]
