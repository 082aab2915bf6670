"""Rates and votes, for `top` and `explain`."""

from collections.abc import Iterable

from rich.table import Table

from floodline_collector.status.explain import TargetRates
from floodline_collector.terminal.style import forest_verdict, plain, table
from floodline_common.text import format_bit_rate
from floodline_common.times import format_time


def rate_table(readings: Iterable[TargetRates]) -> Table:
    numbers = ("packets/s", "attack", "usual", "traffic")
    rows = table("target", *numbers, "forest A", "forest B", "agent", "as of", right=numbers)
    for reading in readings:
        rows.add_row(
            plain(f"{reading.target} (outbound)" if reading.outbound else reading.target),
            f"{reading.packets_per_second:,.0f}",
            "-" if reading.attack_packets_per_second is None else f"{reading.attack_packets_per_second:,.0f}",
            f"{reading.usual_packets_per_second:,.0f}" if reading.usual_packets_per_second else "-",
            format_bit_rate(reading.bits_per_second),
            forest_verdict(reading.forest_a_score, reading.forest_a),
            forest_verdict(reading.forest_b_score, reading.forest_b),
            plain(reading.agent),
            format_time(int(reading.end)),
        )
    return rows
