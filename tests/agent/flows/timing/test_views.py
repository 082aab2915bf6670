import numpy as np
import pytest

from floodline_agent.flows.decode.decoder import FlowDecoder
from floodline_agent.flows.decode.exporter_cache import MOST_EXPORTERS
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.timing.jitter_buffer import TOO_LATE
from floodline_agent.flows.timing.views import MOST_VIEWS, Views
from floodline_agent.packets.columns import concatenate
from support.flows import NOW, USUAL_FIELDS, flow, message

DECODER = FlowDecoder(FlowSettings())


def add(views, exporter, now, *records):
    (export,) = DECODER.decode(
        [(now, f"10.0.{exporter // 256}.{exporter % 256}", message(USUAL_FIELDS, *records, exported=now))]
    )
    views.add(export, now)
    return export


def ended(moment, port=9):
    return flow(moment, moment, packets=1, port=port)


@pytest.mark.parametrize("seed", range(3))
def test_each_packet_is_played_once_while_exporters_change_pace(seed):
    rng, views = np.random.default_rng(seed), Views(100)
    delays, ports, too_late, used = np.ones(5), [], 0, set()
    for second in range(260):
        now = NOW + second
        if second % 20 == 10:
            delays[rng.integers(5)] = rng.choice([1, 20, 50, 90])
        for exporter, delay in enumerate(delays if second < 150 else ()):
            too_late += add(views, exporter, now, ended(now - delay, 1 + second * 5 + exporter)).counts.skipped[
                TOO_LATE
            ]
        for played in views.advance(now):
            used.add(played.view)
            ports += [port for batch in played.batches for port in batch.src_port.tolist()]
    assert len(used) > 1
    assert len(ports) == len(set(ports)) == 750 - too_late > 650


def test_a_running_flow_does_not_overlap_itself_when_its_exporter_changes_view():
    views, rows = Views(600), {}
    for second in range(200):
        now = NOW + second
        add(views, 0, now, ended(now - 1))
        running = [flow(now - 30, now, packets=30_000)] * (second in (30, 60, 90))
        add(views, 1, now, ended(now - (1 if second < 45 else 40)), *running)
        for played in views.advance(now):
            rows.setdefault(played.view, []).extend(batch.take(batch.src_port == 4000) for batch in played.batches)
    assert all(concatenate(batches).weight.sum() for batches in (rows[0], rows[1]))
    both = concatenate(rows[0] + rows[1])
    rates = np.bincount((both.time - NOW).astype(int), both.weight)
    assert rates.sum() == pytest.approx(90_000)
    # A second may hold a fifth slice, while the gap is made up.
    assert rates.max() < 1300


def test_an_exporter_that_falls_behind_holds_nobody_up_and_comes_back():
    views = Views(600)
    for second in range(300):
        now = NOW + second
        add(views, 0, now, ended(now - 1))
        add(views, 1, now, *[ended(now - 240)] if second == 20 else [ended(now - 1)] * (1 if second < 20 else 3))
        assert now - max(played.watermark for played in views.advance(now) if played.view == 0) <= 2
        if second == 20:
            assert list(views.places.values()) == [0, 1]
    assert list(views.places.values()) == [0, 0]


def test_any_number_of_paces_takes_a_few_views_and_leaves_one_for_a_prompt_exporter():
    views, count = Views(600), MOST_EXPORTERS + 50
    for exporter, delay in enumerate(np.linspace(590, 20, count)):
        assert not add(views, exporter, NOW, ended(NOW - delay)).counts.skipped
    add(views, count, NOW, ended(NOW - 1))
    played = views.advance(NOW)
    assert (len(played), len(views.places)) == (MOST_VIEWS, MOST_EXPORTERS)
    assert NOW - played[0].watermark <= 2
