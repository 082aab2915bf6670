import pytest

from floodline_agent.packets.live.sampling import MIN_ROWS_PER_SECOND, PERIOD, Sampler


def play(sampler, rates, seconds_per_row=300e-9):
    """The share of a core used in each period, for an agent with this cost."""
    shares, cpu = [], 0.0
    for step, rate in enumerate(rates):
        rows = round(rate * PERIOD / sampler.sampling)
        cpu += rows * seconds_per_row
        shares.append(rows * seconds_per_row / PERIOD)
        sampler.observe(rows, 0, step * PERIOD, cpu)
    return shares


@pytest.mark.parametrize("rate", [400e3, 15e6, 200e6])
def test_cost_has_a_ceiling_at_any_rate_and_sampling_ends_with_the_flood(rate):
    sampler = Sampler(0.03, None)
    assert max(play(sampler, [rate] * 10 + [5000] * 4)[3:]) < 0.04
    assert sampler.sampling == 1


def test_a_convicted_flood_is_sampled_where_honest_traffic_would_not_be():
    sampler = Sampler(0.1, None)
    play(sampler, [300e3] * 5)
    assert sampler.sampling == 1
    sampler = Sampler(0.1, None)
    sampler.flooded = True
    assert play(sampler, [300e3] * 5)[-1] < 0.03


def test_a_slow_machine_still_sees_enough_to_judge():
    sampler = Sampler(0.03, None)
    play(sampler, [1e6] * 10, seconds_per_row=50e-6)
    assert 1e6 / sampler.sampling > 0.7 * MIN_ROWS_PER_SECOND


def test_an_overflowing_ring_starts_sampling_at_once():
    sampler = Sampler(0.03, None)
    sampler.observe(0, 0, 0, 0)
    assert sampler.observe(32768, 500_000, 0.05, 0.001) > 10


def test_a_fixed_rate_stays():
    sampler = Sampler(0.03, 1)
    play(sampler, [15e6] * 5)
    assert sampler.sampling == 1
