"""Simulated flows of 60,000 customers: 40,000 rows a second, in which each request is followed by its reply."""

from ipaddress import ip_network

import numpy as np
import pytest

from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.candidates import ADDRESS
from floodline_agent.detect.measure.crowd import Crowd
from floodline_agent.detect.measure.scope import Scope
from floodline_agent.detect.measure.ticks import Ticker
from floodline_agent.detect.measure.traffic_class import classes_of
from floodline_agent.detect.measure.windows import Window, WindowBuilder
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import Packets, address_parts

OURS, THEIRS = address_parts("198.19.0.0")[1], address_parts("198.18.0.0")[1]
SERVER, VICTIM, SAMPLING = OURS + 60_001, OURS + 77, 100


def tick(number, count=10_000, flood=0):
    """A twentieth of the conversations are a server's. `flood` of the rows are NTP replies that nobody asked for."""
    rng, rows = np.random.default_rng(number), Packets.zeros(count)
    half = count // 2
    client, server = OURS + rng.integers(60_000, size=half), THEIRS + rng.integers(1 << 16, size=half)
    client[::20], server[::20] = server[::20], SERVER
    ports = rng.integers(32_768, 61_000, half), np.full(half, 443)
    rows.src_lo[:], rows.dst_lo[:] = np.c_[client, server].ravel(), np.c_[server, client].ravel()
    rows.src_port[:], rows.dst_port[:] = np.column_stack(ports).ravel(), np.column_stack(ports[::-1]).ravel()
    rows.length[:], rows.payload[:] = np.tile([180, 1400], half), np.tile([128, 1348], half)
    rows.time[:] = 1_800_000_000 + (number + np.arange(count) // 2 / half) / 4
    rows.weight[:], rows.protocol[:], rows.tcp_flags[:], rows.from_flows = SAMPLING, 6, 0x18, True
    forged = 2 * rng.choice(half, flood, replace=False) + 1
    reflected = {"dst_lo": VICTIM, "src_port": 123, "protocol": 17, "tcp_flags": 0, "length": 468, "payload": 440}
    for name, value in reflected.items():
        getattr(rows, name)[forged] = value
    return rows


def scales_of(ticks):
    crowd = Crowd()
    return [crowd.scales(rows, classes_of(rows), None, False) for rows in ticks]


def test_fewer_rows_than_a_crowd_all_stay():
    assert all(scales is None for scales in scales_of(tick(number, 3500) for number in range(24)))


def test_a_crowd_keeps_its_totals_its_replies_and_the_exact_count_of_a_busy_address():
    ticks = [tick(number) for number in range(24)]
    all_scales = scales_of(ticks)[8:]
    for rows, scales in zip(ticks[8:], all_scales, strict=True):
        assert np.count_nonzero(scales) < len(rows) / 10
        assert np.mean((scales[::2] > 0) == (scales[1::2] > 0)) > 0.995
        assert scales[rows.dst_lo == SERVER].sum() == pytest.approx(250, rel=0.03)
    assert np.mean(all_scales) == pytest.approx(1, rel=0.06)


def test_a_few_queries_to_a_server_stay_with_their_replies_and_keep_none_of_its_downloads():
    ticks = [tick(number) for number in range(24)]
    for rows in ticks:
        rows.protocol[:2], rows.tcp_flags[:2], rows.payload[:2], rows.dst_port[0], rows.src_port[1] = 17, 0, 40, 53, 53
    for rows, scales in zip(ticks[16:], scales_of(ticks)[16:], strict=True):
        assert scales[:2].tolist() == [1, 1]
        assert np.count_nonzero(scales[rows.dst_lo == SERVER]) < 60


def test_a_light_flood_is_found_in_a_crowd_at_its_true_rate_and_no_other_victim():
    witness = PacketWitness(PacketSettings(protect=(ip_network("198.19.0.0/16"),)))
    evidence = [each for number in range(64) for each in witness.feed(tick(number, flood=8 * (number >= 20)))]
    attacks = [one for each in evidence for one in each.targets if one.forest_a.attack]
    assert {window.target for window in attacks} == {"198.19.0.77"}
    assert attacks[-1].attack_packets_per_second == pytest.approx(32 * SAMPLING, rel=0.05)


def test_a_lasting_flow_that_is_lucky_in_the_sample_is_not_judged_at_many_times_its_rate():
    ticker, rates = Ticker(), []
    builder = WindowBuilder(Scope(PacketSettings(protect=(ip_network("198.19.0.0/16"),)), ()))
    for number in range(64):
        rows = tick(number)
        # A thousand customers each get a row in every tick.
        rows.src_lo[3::10], rows.dst_lo[3::10], rows.dst_port[3::10] = THEIRS, OURS + 61_000 + np.arange(1000), 40_000
        rows.src_lo[3::10] += np.arange(1000, dtype=np.uint64)
        for seen in builder.feed(ticker.feed(rows)):
            if isinstance(seen, Window) and (found := seen.candidates):
                rates += found.rate[(found.level == ADDRESS) & (found.first_rows["dst_lo"] > SERVER)].tolist()
    assert 0 < max(rates) <= 4 * 4 * SAMPLING


def test_in_a_crowd_no_sender_to_a_prefix_counts_as_exact_though_its_destination_is():
    ticker, seen = Ticker(), []
    builder = WindowBuilder(Scope(PacketSettings(protect=(ip_network("198.19.0.0/16"),)), ()))
    for number in range(24):
        rows = tick(number)
        rows.dst_lo[2::100] = THEIRS
        seen += builder.feed(ticker.feed(rows))
    found = [each for each in seen if isinstance(each, Window)][-1].candidates
    to_server, of_prefix = found.rows["dst_lo"] == THEIRS, np.repeat(found.level, np.diff(found.starts)) != ADDRESS
    assert set(found.rows["lucky"][to_server & of_prefix]) == {True}
    assert set(found.rows["lucky"][to_server & ~of_prefix]) == {False}


@pytest.mark.parametrize("bot_rows", [0, 100])
def test_customers_who_ask_popular_resolvers_are_no_outbound_flood_but_a_bot_among_them_is(bot_rows):
    witness, accused = PacketWitness(PacketSettings(protect=(ip_network("198.19.0.0/16"),))), set()
    for number in range(64):
        rows, rng = tick(number), np.random.default_rng(number)
        asks = np.arange(2, len(rows), 16)
        resolvers = THEIRS + (rng.random(len(asks)) ** 4 * (1 << 16)).astype(np.uint64)
        rows.dst_lo[asks], rows.dst_port[asks], rows.src_lo[asks + 1], rows.src_port[asks + 1] = (resolvers, 53) * 2
        rows.src_lo[asks[:bot_rows]], rows.dst_lo[asks[:bot_rows]] = VICTIM, THEIRS
        for side, size in ((asks, 70), (asks + 1, 140)):
            rows.protocol[side], rows.tcp_flags[side], rows.length[side], rows.payload[side] = 17, 0, size, size - 28
        attacks = (one for each in witness.feed(rows) for one in each.targets if one.forest_a.attack)
        accused |= {one.target for one in attacks if one.outbound}
    assert accused == ({"198.19.0.77"} if bot_rows else set())


def test_a_flood_of_small_flows_is_counted_exactly_beside_a_hundred_heavier_downloads():
    ticks = [tick(number) for number in range(24)]
    for rows in ticks:
        downloads, flood = np.arange(3, 2003, 20), np.arange(5, 305, 20)
        rows.dst_lo[downloads], rows.weight[downloads] = OURS + 61_000 + np.arange(100), 2000 + np.arange(100)
        rows.dst_lo[flood], rows.src_port[flood], rows.dst_port[flood] = VICTIM, 40_000, 443
        rows.protocol[np.r_[downloads, flood]], rows.tcp_flags[np.r_[downloads, flood]] = 17, 0
    for scales in scales_of(ticks)[16:]:
        assert scales[flood].sum() == pytest.approx(len(flood), rel=0.01)
