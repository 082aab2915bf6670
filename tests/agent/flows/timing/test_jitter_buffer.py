"""Live timing, on a clock that the test turns."""

import numpy as np
import pytest

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.jitter_buffer import LONGEST_PLAY, TOO_LATE
from floodline_agent.flows.timing.spreading import Spreader
from floodline_agent.flows.timing.views import Views
from floodline_agent.packets.columns import Packets, concatenate
from support.flows import FRAME, NOW, ROUTER, data, flow, ipfix, raw_header, sflow, template


def decoded(now, payload, sender=ROUTER):
    return FlowDecoder(FlowSettings()).decode([(now, sender, payload)])[0]


def export_of(now, records):
    return decoded(now, ipfix(template(), data(records), exported=now))


def play(records_at, seconds):
    """Packets to port 80 from port 4000 in each second, the second at which the first came out, and the views."""
    views, rows, first, before = Views(max_delay=600), [], None, 0
    for second in range(seconds):
        now = NOW + second
        if records := records_at(second, now):
            views.add(export_of(now, records), now)
        for played in views.advance(now):
            for batch in played.batches:
                assert before <= batch.time[0] <= batch.time[-1] < played.watermark <= now
                rows.append(batch.take(batch.src_port == 4000))
                first = second if first is None and len(rows[-1]) else first
            before = played.watermark
    rows = concatenate(rows)
    return np.bincount((rows.time - NOW).astype(int), rows.weight), first, views


def chatter(now):
    """A flow that the inactive timeout of 15 s ended."""
    return [flow(now - 15, now - 15, packets=1, port=9)]


def test_short_flows_keep_their_times_and_the_delay_is_learnt():
    def records(second, now):
        return chatter(now) + [flow(now - 15, now - 15, packets=1)] * 50 * (40 <= second < 60)

    rates, first, views = play(records, 100)
    assert rates.tolist() == [0] * 25 + [50] * 20
    assert first <= 41
    assert views.delay(ROUTER) == pytest.approx(15, abs=1)


def test_a_running_flow_shows_at_its_first_export_and_never_at_twice_its_rate():
    parts = {100: (40, 100), 160: (100, 160), 185: (160, 170)}

    def records(second, now):
        start, end = parts.get(second, (0, 0))
        return chatter(now) + [flow(NOW + start, NOW + end, packets=1000 * (end - start))] * (end > 0)

    rates, first, _ = play(records, 260)
    assert first <= 101
    assert (rates.max(), rates.sum()) == pytest.approx((1000, 130_000))


def test_a_flow_of_an_hour_is_not_played_for_an_hour_after_its_end():
    def records(second, now):
        return chatter(now) + [flow(now - 3600, now, packets=3_600_000)] * (second == 30)

    rates, _, _ = play(records, 400)
    assert (rates.max(), rates.sum()) == pytest.approx((1000, 1000 * LONGEST_PLAY))


def test_an_exporter_that_was_silent_loses_nothing():
    def records(second, now):
        return [flow(now - age, now - age, packets=1) for age in range(30, 60)] * (second in (70, 300))

    rates, _, _ = play(records, 400)
    assert (rates.max(), rates.sum()) == (1, 60)


def test_what_is_too_late_is_counted_and_makes_no_spike():
    *_, views = play(lambda second, now: chatter(now), 60)
    late = export_of(NOW + 60, [flow(NOW + n, NOW + n, packets=1) for n in range(30)])
    views.add(late, NOW + 60)
    assert late.counts.skipped == {TOO_LATE: 30}


def test_sflow_alone_is_not_kept_waiting():
    views = Views(max_delay=600)
    views.add(decoded(NOW, sflow(raw_header(FRAME, 1418))), NOW)
    assert [len(batch) for batch in views.advance(NOW + 1)[0].batches] == [1]


def test_many_sparse_flows_add_up_to_the_steady_rate_that_they_sample():
    rng = np.random.default_rng(1)
    times = [rng.uniform(NOW - 20, NOW, rng.poisson(6) + 1) for _ in range(1500)]
    records = [flow(each.min(), each.max(), len(each), port=port) for port, each in enumerate(times)]
    spreader = Spreader()
    spreader.add(export_of(NOW, records).flows, Packets.zeros())
    rows = concatenate(list(spreader.release(NOW + 1)))
    quarters = np.histogram(rows.time, 4, (NOW - 20, NOW), weights=rows.weight)[0]
    assert quarters == pytest.approx(sum(map(len, times)) / 4, rel=0.05)


def test_too_many_flows_are_thinned_without_bias():
    spreader = Spreader(most_flows=400)
    records = [flow(packets=1, port=port) for port in range(1000)] + [flow(packets=1_000_000)]
    spreader.add(export_of(NOW, records).flows, Packets.zeros())
    rows = concatenate(list(spreader.release(NOW)))
    light = rows.src_port != 4000
    assert np.count_nonzero(light) < 400
    assert rows.weight[light].sum() == pytest.approx(1000, rel=0.15)
    assert rows.weight[~light].sum() == 1_000_000


def test_in_a_crowd_faint_flows_get_fewer_rows_and_keep_their_totals(monkeypatch):
    def rows_of(*exports):
        spreader = Spreader()
        for records in exports:
            spreader.add(export_of(NOW, records).flows, Packets.zeros())
        return concatenate(list(spreader.release(NOW + 1)))

    faint = [
        ("198.18.0.1", f"203.0.113.{20 + n}", *flow(NOW - 600, NOW, packets=320, port=n)[2:]) for n in range(1, 200)
    ]
    # Each bot is as faint, but their target is not.
    bots = [flow(NOW - 600, NOW, packets=320, source=f"198.18.1.{n}") for n in range(200)]
    alone = rows_of(chatter(NOW), faint + bots)
    monkeypatch.setattr("floodline_agent.flows.timing.spreading.CROWD", 1)
    crowded = rows_of(chatter(NOW), faint + bots)
    assert np.count_nonzero(crowded.src_port == 4000) == np.count_nonzero(alone.src_port == 4000) == 200 * 320
    assert np.count_nonzero(crowded.src_port < 200) == 1 + 199 * 10
    assert np.bincount(crowded.src_port, crowded.weight) == pytest.approx(np.bincount(alone.src_port, alone.weight))


def test_a_filling_pile_gives_transfers_fewer_rows_and_keeps_every_total():
    transfers = [flow(NOW - 20, NOW, packets=16, port=port, protocol=6) for port in range(1, 101)]
    datagrams = [flow(NOW - 20, NOW, packets=16, port=port) for port in range(101, 111)]
    spreader = Spreader(most_flows=1000)
    for records in (chatter(NOW) * 500, transfers + datagrams):
        spreader.add(export_of(NOW, records).flows, Packets.zeros())
    rows = concatenate(list(spreader.release(NOW + 1)))
    ports = rows.src_port[rows.src_port != 9]
    assert np.bincount(ports)[10:].tolist() == [4] * 91 + [16] * 10
    assert np.bincount(rows.src_port, rows.weight)[10:] == pytest.approx([16] * 101)


def test_samples_that_pile_up_are_thinned_without_bias():
    spreader = Spreader(most_flows=400)
    export = decoded(NOW, sflow(*[raw_header(FRAME, 1418)] * 128, rate=1))
    for _ in range(50):
        spreader.add(export.flows, export.samples)
    rows = concatenate(list(spreader.release(NOW + 1)))
    assert (len(rows) < 1000, rows.weight.sum()) == (True, 6400)
