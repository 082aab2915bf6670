"""Rates and votes, for `top` and `explain`."""

from collections.abc import Iterable

from rich.table import Table

from floodline_collector.status.explain import TargetRates
from floodline_collector.terminal.style import forest_verdict, plain, table
from floodline_common.text import format_bit_rate
from floodline_common.times import format_time


def rate_table(rates: Iterable[TargetRates]) -> Table:
    numbers = ("packets/s", "attack", "usual", "traffic")
    rows = table("target", *numbers, "forest A", "forest B", "agent", "as of", right=numbers)
    for one in rates:
        rows.add_row(
            plain(f"{one.target} (outbound)" if one.outbound else one.target),
            f"{one.packets_per_second:,.0f}",
            "-" if one.attack_packets_per_second is None else f"{one.attack_packets_per_second:,.0f}",
            f"{one.usual_packets_per_second:,.0f}" if one.usual_packets_per_second else "-",
            format_bit_rate(one.bits_per_second),
            forest_verdict(one.forest_a_score, one.forest_a),
            forest_verdict(one.forest_b_score, one.forest_b),
            plain(one.agent),
            format_time(int(one.end)),
        )
    return rows
