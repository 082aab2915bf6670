"""What the packets show of honest clients. All traffic here is simulated."""

from ipaddress import ip_network

import numpy as np
import pytest

from floodline_agent.clients.lanes import ROWS_PER_SECOND
from floodline_agent.clients.ports import MOST_PORTS
from floodline_agent.clients.verdict import VANISHED
from floodline_agent.clients.witness import ClientWitness
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import COLUMNS, Packets
from floodline_common.protocols import ACK, RST, SYN, TCP, UDP
from floodline_proto.v1.packets_pb2 import PacketEvidence
from support.evidence import T0, VICTIM
from support.visits import GET, HTTP, Site

RESOLVERS = [f"203.0.113.{last}" for last in range(1, 20)]


def verdicts(start, end, vector, sources=()):
    for second in range(start + 1, end + 1):
        evidence = PacketEvidence(start=T0 + second - 1, end=T0 + second)
        window = evidence.targets.add(target=VICTIM, first_packet=T0 + start)
        window.forest_a.attack = True
        window.fingerprint.vectors.add(name=vector, share=1)
        window.fingerprint.matches.add(sources=sources)
        yield evidence


def told(packets, attack=(), batch=5000, reads_file=False, **settings):
    witness = ClientWitness(PacketSettings(**settings), reads_file=reads_file)
    witness.hear(attack)
    parts = (packets.take(slice(start, start + batch)) for start in range(0, len(packets), batch))
    return [condition for part in parts for condition in witness.feed(part)] + witness.finish()


def failed_share(conditions, start=0, end=1e6):
    """None if nothing was said of that time."""
    during = [one for one in conditions if one.tried and start <= one.start - T0 and one.end - T0 <= end]
    return sum(one.failed for one in during) / sum(one.tried for one in during) if during else None


def causes(conditions):
    return {(one.port, one.cause) for one in conditions if one.failed}


@pytest.mark.parametrize("server", [VICTIM, "2001:db8:1::10"])
@pytest.mark.parametrize(
    ("met", "cause"),
    [
        ("refusal", "refuses connections"),
        ("silence", "does not answer"),
        ("stall", "does not answer"),
        ("close", "turns clients away"),
    ],
)
def test_a_port_that_stops_serving_its_visitors_is_named_with_the_cause(server, met, cause):
    site = Site(server)
    site.visits(0, 20, 4)
    site.visits(20, 45, 4, met=met)
    conditions = told(site.packets())
    assert (failed_share(conditions, 0, 20), failed_share(conditions, 24, 44)) == (0, 1)
    assert causes(conditions) == {(443, cause)}
    assert {(one.witness, *one.speaks_for) for one in conditions} == {("packets", server)}
    assert conditions[0].latency == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(("rate", "seconds"), [(10, 12), (0.4, 60)])
@pytest.mark.parametrize("met", ["refusal", "stall"])
def test_a_files_long_steps_hide_no_outage(rate, seconds, met):
    site = Site(VICTIM)
    site.visits(0, 403, rate)
    site.visits(403, 403 + seconds, rate, met=met)
    site.visits(403 + seconds, 600, rate)
    live, read = (told(site.packets(), reads_file=reads_file) for reads_file in (False, True))
    assert len(read) < len(live) and causes(read) == causes(live) != set()
    assert 0.8 * sum(one.failed for one in live) <= sum(one.failed for one in read) <= seconds * rate
    assert 0.8 * sum(one.tried for one in live) <= sum(one.tried for one in read) <= 600 * rate


def test_how_the_packets_are_batched_changes_nothing():
    site = Site()
    site.visits(0, 20, 4)
    site.visits(20, 40, 4, met="refusal")
    assert told(site.packets(), batch=7) == told(site.packets())


def test_a_port_that_recovers_is_served_again():
    site = Site()
    site.loop(0, 10.2)
    site.loop(10.2, 90, met="refusal")
    site.loop(90, 120)
    conditions = told(site.packets())
    assert failed_share(conditions, 10, 20) > 0.7
    assert (failed_share(conditions, 20, 90), failed_share(conditions, 91, 120)) == (1, 0)


def test_scans_of_closed_and_filtered_ports_are_no_outage():
    site = Site()
    site.visits(0, 40, 3)
    for port in range(1000, 1300):
        site.visit(10 + port % 300 / 12, "192.0.2.66", met=("refusal", "silence")[port % 2], port=port)
    site.forged_syns(10, 40, 30, port=23, reply=RST | ACK)
    conditions = told(site.packets())
    assert ({one.port for one in conditions}, failed_share(conditions)) == ({443}, 0)


@pytest.mark.parametrize("met", ["silence", "close"])
def test_one_client_that_is_banned_is_no_outage_even_on_an_idle_port(met):
    site = Site()
    site.loop(0, 20, port=22)
    site.loop(20, 60, port=22, met=met)
    assert not causes(told(site.packets()))


@pytest.mark.parametrize("rate", [0.3, 4])
@pytest.mark.parametrize("are_forged", [True, False])
def test_strangers_that_are_turned_away_are_no_outage_while_the_usual_visitors_are_served(rate, are_forged):
    site = Site()
    site.visits(0, 100, rate)
    if are_forged:
        site.forged_requests(60, 100, 10)
    else:
        site.visits(60, 100, 5, met="close")
    assert not causes(told(site.packets()))


@pytest.mark.parametrize("met", ["silence", "refusal", "stall", "close"])
def test_a_client_that_leaves_does_not_make_visitors_of_the_strangers_that_a_firewall_stops(met):
    site = Site()
    site.loop(0, 20, port=22)
    site.visits(20, 60, 3, met=met, port=22)
    assert not causes(told(site.packets()))


@pytest.mark.parametrize("met", ["refusal", "stall"])
@pytest.mark.parametrize("others_fail", [False, True])
def test_one_client_does_not_speak_for_a_quiet_site_until_another_fails_too(met, others_fail):
    site = Site()
    site.loop(0, 130, every=1)
    site.loop(130, 180, every=1, met=met)
    for time in range(0, 180, 15):
        site.visit(time, met=met if others_fail and time > 130 else "answer")
    assert bool(causes(told(site.packets()))) == others_fail


def test_a_name_server_whose_hosts_replies_start_to_take_another_way_is_not_down():
    site = Site()
    site.visits(0, 60, 2)
    site.queries(0, 60, 20, RESOLVERS)
    packets = site.packets()
    seen = (packets.time < T0 + 30) | (packets.dst_lo == packets.dst_lo[0])
    assert not causes(told(packets.take(np.flatnonzero(seen))))


@pytest.mark.parametrize("met", ["close", "refusal"])
def test_a_port_that_serves_nobody_after_a_surge_is_down_however_its_visitors_have_swung(met):
    site = Site()
    site.visits(0, 20, 3)
    site.visits(20, 24, 30)
    site.visits(24, 50, 60, met=met)
    assert failed_share(told(site.packets()), 35, 49) == 1


def test_a_site_whose_visitors_come_in_batches_is_not_down_between_them_beside_forged_requests():
    site = Site()
    for start in range(0, 200, 40):
        site.visits(start, start + 2, 30)
    # A file with no packets for that long is taken to have been paused.
    site.forged_udp(0, 200, 1)
    site.forged_requests(130, 200, 10)
    assert not causes(told(site.packets()))


def test_a_share_of_failures_that_is_usual_is_no_harm():
    site = Site()
    for client in RESOLVERS:
        site.visits(0, 90, 0.3, client)
        site.visits(0, 90, 0.2, client, met="stall")
    assert failed_share(told(site.packets())) < 0.1


def test_one_direction_alone_says_nothing():
    site = Site()
    site.visits(0, 40, 5)
    assert told(site.packets(replies=False)) == []


def test_replies_that_start_to_take_another_way_are_no_outage():
    site = Site()
    site.visits(0, 60, 5)
    packets = site.packets()
    assert not causes(told(packets.take((packets.time < T0 + 25) | (packets.dst_port == 443))))


def test_visitors_that_leave_are_no_outage():
    site = Site()
    site.visits(0, 20, 10)
    site.visits(20, 60, 0.2)
    assert not causes(told(site.packets()))


def test_visitors_that_leave_are_no_outage_beside_the_usual_trickle_of_stray_syns():
    site = Site()
    site.visits(0, 30, 5)
    site.visits(0, 70, 3, met="silence")
    assert not causes(told(site.packets()))


def test_only_protected_servers_and_clients_that_are_judged_count():
    site = Site()
    site.loop(0, 10)
    site.loop(10, 30, met="refusal")
    packets, ours, theirs = site.packets(), (ip_network(VICTIM),), (ip_network("198.51.100.0/24"),)
    assert causes(told(packets, protect=ours))
    assert (
        told(packets, protect=theirs) == told(packets, allow_targets=ours) == told(packets, allow_sources=theirs) == []
    )


@pytest.mark.parametrize("reply", [None, 18])
def test_a_floods_own_handshakes_are_not_clients_that_fail(reply):
    site = Site()
    site.visits(0, 40, 3)
    site.forged_syns(20, 40, 1500, reply=reply)
    assert failed_share(told(site.packets(), verdicts(20, 40, "syn-flood")), 20, 40) == 0


@pytest.mark.parametrize(("left", "share"), [(10, 0), (4, 0.6), (0, 1)])
def test_visitors_that_vanish_beside_a_flood_have_failed(left, share):
    site = Site()
    site.visits(0, 20, 10)
    site.visits(20, 40, left)
    site.forged_udp(20, 40, 50)
    conditions = told(site.packets(), verdicts(20, 40, "udp-flood"))
    assert failed_share(conditions, 21, 40) == pytest.approx(share, abs=0.12)


def test_one_session_that_ends_beside_a_flood_is_no_harm_but_a_monitor_that_falls_silent_is():
    site = Site()
    site.loop(0, 20)
    site.forged_udp(0, 45, 5)
    monitor = site.packets()
    session = monitor.take((monitor.tcp_flags & SYN == 0) | (monitor.time < T0 + 0.1))
    assert causes(told(monitor, verdicts(20, 45, "udp-flood"))) == {(443, VANISHED)}
    assert not causes(told(session, verdicts(20, 45, "udp-flood")))


def test_a_monitor_that_stops_beside_a_flood_is_no_harm_while_another_port_serves():
    site = Site()
    site.visits(0, 40, 5)
    site.loop(0, 20, port=22)
    assert not causes(told(site.packets(), verdicts(20, 40, "udp-flood")))


@pytest.mark.parametrize(("bots_meet", "visitors_meet", "share"), [("close", "answer", 0), ("answer", "stall", 1)])
def test_the_bots_of_an_http_flood_do_not_speak_for_the_visitors(bots_meet, visitors_meet, share):
    site = Site()
    site.visits(0, 20, 4)
    site.visits(20, 40, 4, met=visitors_meet)
    for bot in range(40):
        site.visits(20, 40, 6, f"203.0.113.{bot + 1}", met=bots_meet)
    conditions = told(site.packets(), verdicts(20, 40, "http-flood"))
    assert failed_share(conditions, 30, 40) == pytest.approx(share, abs=0.15)


@pytest.mark.parametrize("attack", [None, "syn-flood", "http-flood"])
@pytest.mark.parametrize(("met", "is_harm"), [("refusal", False), ("silence", False), ("stall", True)])
def test_an_only_client_that_floods_and_is_banned_is_no_outage(met, is_harm, attack):
    site, attacker = Site(), "198.51.100.66"
    site.loop(0, 20, attacker)
    site.visits(20, 24, 150, attacker)
    site.visits(24, 50, 10, attacker, met=met)
    assert bool(causes(told(site.packets(), verdicts(20, 50, attack, [attacker]) if attack else ()))) == is_harm


def test_a_proxy_of_long_standing_that_is_refused_after_a_surge_is_an_outage():
    site, proxy = Site(), "198.51.100.9"
    site.loop(0, 620, proxy, every=1)
    site.visits(620, 624, 150, proxy)
    site.visits(624, 650, 10, proxy, met="refusal")
    assert causes(told(site.packets())) == {(443, "refuses connections")}


@pytest.mark.parametrize(("vector", "share"), [("syn-flood", 0), ("http-flood", None)])
def test_tls_that_is_set_up_shows_that_packets_get_through_but_not_that_requests_do(vector, share):
    site = Site()
    site.visits(0, 40, 4)
    packets = site.packets()
    packets.lead[packets.lead == GET] = 0x16030100
    assert failed_share(told(packets, verdicts(20, 40, vector)), 25, 40) == share


def test_a_chance_dip_beside_a_flood_is_no_harm():
    site = Site()
    site.visits(0, 20, 10)
    site.visits(20, 28, 6)
    site.visits(28, 40, 10)
    assert not causes(told(site.packets(), verdicts(20, 40, "udp-flood")))


def test_a_proxy_that_carries_both_bots_and_visitors_has_not_vanished():
    site, proxy = Site(), "198.51.100.9"
    site.visits(0, 20, 5, proxy)
    site.visits(20, 40, 100, proxy)
    assert not causes(told(site.packets(), verdicts(20, 40, "http-flood", [proxy])))


@pytest.mark.parametrize(("prompt", "expected"), [(1, {(443, "takes seconds to reach")}), (6, set())])
def test_requests_that_are_held_up_are_harm_unless_the_usual_ones_still_come_promptly(prompt, expected):
    site = Site()
    site.visits(0, 20, 6)
    site.visits(20, 45, prompt)
    site.visits(18, 45, 6, pause=3.5)
    assert causes(told(site.packets(), verdicts(20, 45, "udp-flood"))) - {(443, VANISHED)} == expected


def test_slow_requests_are_not_visitors_that_wait():
    site = Site()
    site.visits(0, 40, 4)
    site.visits(15, 40, 30, met="stall")
    assert not causes(told(site.packets(), verdicts(22, 40, "slowloris")))


@pytest.mark.parametrize(("result", "cause"), [(None, "does not answer"), (2, "answers with errors"), (3, None)])
def test_a_name_server_is_judged_by_its_resolvers_whatever_forged_queries_meet(result, cause):
    site = Site()
    site.queries(0, 20, 60, RESOLVERS)
    site.queries(20, 40, 60, RESOLVERS, result)
    site.queries(20, 40, 700)
    conditions = told(site.packets(), verdicts(20, 40, "dns-query-flood"))
    assert failed_share(conditions, 30, 40) == (1 if cause else 0)
    assert cause is None or (53, cause) in causes(conditions)


def test_bots_that_began_just_before_their_flood_was_seen_do_not_stand_in_for_lost_resolvers():
    site, bots = Site(), [f"198.18.0.{last}" for last in range(1, 31)]
    site.queries(0, 20, 20, RESOLVERS)
    site.queries(19.5, 45, 250, bots)
    assert failed_share(told(site.packets(), verdicts(20, 45, "dns-query-flood")), 30, 45) > 0.9


def test_a_flood_of_forged_syns_does_not_hide_newcomers_that_connect_and_wait_in_vain():
    site = Site()
    site.visits(0, 30, 5)
    site.visits(30, 60, 3)
    site.visits(30, 60, 2, met="stall")
    site.forged_syns(30, 60, 200)
    conditions = told(site.packets(), verdicts(30, 60, "syn-flood"))
    assert failed_share(conditions, 40, 60) == pytest.approx(0.4, abs=0.15)
    assert causes(conditions) == {(443, "does not answer")}


@pytest.mark.parametrize(("met", "bare_syns"), [("answer", 0), ("answer", 1000), ("stall", 0)])
def test_a_flood_of_forged_sessions_does_not_pass_for_newcomers_that_wait_in_vain(met, bare_syns):
    site = Site()
    site.visits(0, 30, 5)
    site.visits(30, 60, 5, met=met)
    site.forged_sessions(30, 60, 100)
    site.forged_syns(30, 60, bare_syns)
    share = failed_share(told(site.packets(), verdicts(30, 60, "syn-flood")), 40, 60)
    assert share == pytest.approx(0 if met == "answer" else 1, abs=0.1)


def test_a_port_that_refuses_most_of_its_visitors_is_said_to_refuse():
    site = Site()
    site.visits(0, 60, 5)
    site.visits(60, 120, 2)
    site.visits(60, 120, 3, met="refusal")
    assert causes(told(site.packets())) == {(443, "refuses connections")}


def test_a_few_resolvers_that_come_at_random_cannot_show_that_no_query_is_lost():
    site = Site()
    site.queries(0, 20, 4, RESOLVERS[:8])
    site.queries(20, 45, 3, RESOLVERS[:8])
    site.queries(20, 45, 100)
    assert failed_share(told(site.packets(), verdicts(20, 45, "dns-query-flood")), 30, 45) is None


def test_a_proxy_that_answers_502_serves_nobody():
    site = Site()
    site.visits(0, 40, 4)
    packets = site.packets()
    status = np.where(packets.time < T0 + 20, 200, 502)
    packets.headers = lambda rows: [bytes(52) + b"HTTP/1.1 %d" % status[row] for row in rows]
    assert (packets.lead == HTTP).any()
    assert causes(told(packets)) == {(443, "answers with errors")}


def test_a_busy_site_is_judged_on_a_sample_of_its_clients():
    site = Site()
    site.visits(0, 8, 1200)
    site.visits(8, 14, 600)
    site.visits(8, 14, 600, met="close")
    conditions = told(site.packets())
    assert failed_share(conditions, 0, 8) == 0
    assert failed_share(conditions, 8, 14) == pytest.approx(0.5, abs=0.1)


def test_packets_that_the_capture_lost_are_not_clients_that_failed():
    site = Site()
    site.visits(0, 40, 10)
    packets, witness, conditions = site.packets(), ClientWitness(PacketSettings()), []
    witness.hear(verdicts(20, 40, "udp-flood"))
    for second in range(40):
        kept = packets.time.astype(int) == T0 + second
        if second >= 20:
            kept &= np.random.default_rng(second).random(len(packets)) < 0.3
        conditions += witness.feed(packets.take(kept))
        if second >= 19:
            conditions += witness.missed(T0 + second + 1.5)
    assert conditions
    assert not causes(conditions)


@pytest.mark.parametrize("seed", range(4))
def test_any_packets_at_any_times_stay_within_the_limits(seed):
    rng, witness = np.random.default_rng(seed), ClientWitness(PacketSettings())
    for _ in range(25):
        packets = Packets.zeros(int(rng.choice([1, 50, 20_000])))
        for name in COLUMNS:
            getattr(packets, name)[:] = rng.integers(0, rng.choice([2, 60, 256]), len(packets))
        packets.protocol[:] = rng.choice([TCP, UDP], len(packets))
        packets.time[:] = rng.choice([0, T0, T0 + 3, 4e9]) + np.sort(rng.uniform(0, rng.choice([0.5, 9]), len(packets)))
        assert all(one.failed <= one.tried and one.start < one.end for one in witness.feed(packets))
        assert witness.lanes.held <= 2 * ROWS_PER_SECOND.sum() * 15


def test_ports_past_the_cap_are_counted():
    site, witness = Site(), ClientWitness(PacketSettings())
    for port in range(1, MOST_PORTS + 100):
        site.loop(port / 12, 70, every=20, port=port)
    witness.feed(site.packets())
    assert witness.ports_cut >= 50
