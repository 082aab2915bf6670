import pytest

from floodline_proto.conditions import PROBES, tells_of_trouble
from floodline_proto.service import REFUSED, measured
from floodline_proto.v1.conditions_pb2 import STATE_DEGRADED, STATE_DOWN, STATE_SERVED, STATE_WELL


@pytest.mark.parametrize(
    ("tried", "failed", "latency", "usual", "state"),
    [
        (0, 0, 0, 0, STATE_WELL),
        (2, 2, 0, 0, STATE_WELL),
        (100, 20, 0.01, 0.01, STATE_SERVED),
        (100, 21, 0.01, 0.01, STATE_DEGRADED),
        (100, 90, 0.01, 0.01, STATE_DOWN),
        (100, 0, 0.5, 0.01, STATE_SERVED),
        (100, 0, 2, 0.01, STATE_DEGRADED),
        (100, 0, 2, 1.5, STATE_SERVED),
        (100, 0, 30, 0, STATE_SERVED),
    ],
)
def test_the_lines_between_served_degraded_and_down(tried, failed, latency, usual, state):
    counts = {"tried": tried, "failed": failed, "latency": latency, "usual_latency": usual}
    condition = measured(PROBES, ["192.0.2.7"], 0, 1, cause=REFUSED, **counts)
    assert condition.state == state
    assert tells_of_trouble(condition) == (state in (STATE_DEGRADED, STATE_DOWN))
