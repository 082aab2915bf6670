"""Bans and rules as the commands, the API and a script are given them."""

from dataclasses import asdict
from typing import Any

from floodline_collector.incidents.filter_rules import written_out
from floodline_collector.model.ban import Ban
from floodline_collector.model.rule import Rule
from floodline_common.times import format_time


def ban_summary(ban: Ban, now: float) -> dict[str, Any]:
    return {
        "id": ban.id,
        "address": ban.address,
        "state": ban.state(now),
        "start": format_time(int(ban.start)),
        "until": format_time(int(ban.until)),
        "incident": ban.incident,
        "by_hand": not ban.is_automatic,
        "packets_per_second": ban.packets_per_second,
        "rule": rule_summary(ban.rule) if ban.rule else None,
        "withheld": ban.withheld,
        "lifted": ban.lifted,
        "problem": ban.fault or ban.problem,
    }


def rule_summary(rule: Rule) -> dict[str, Any]:
    """`nftables` and `flowspec` have a line for each destination."""
    texts = [asdict(written_out(prefix, rule.match)) for prefix in rule.destinations]
    forms = {form: "\n".join(text[form] for text in texts) for form in ("nftables", "flowspec")}
    return {"text": str(rule), **rule.model_dump(mode="json"), **forms}
