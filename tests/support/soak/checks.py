"""What must hold once the faults are over. Each check gives its breaches, in words."""

from dataclasses import dataclass

from support.faults import not_stored_once


@dataclass
class Outcome:
    # The numbers of each agent's reports.
    spooled: dict[str, list[int]]
    stored: dict[str, list[int]]
    # When each target's flood was first spooled.
    floods: dict[str, float]
    # What each destination took.
    alerts: dict[str, list[dict]]
    # The targets whose alert the flaky destination refused as a bad message until it was given up.
    refused: set[str]
    # Each fault that hid floods, and whether an alert told of it while it lasted.
    awaited: list[tuple[str, bool]]
    still_blind: bool
    hook_calls: list[str]
    live_bans: list[str]


def alerted(alerts):
    """The first alert on each attacked target."""
    attacks = (alert for alert in reversed(alerts) if alert["kind"] == "attack" and alert["event"] != "close")
    return {alert["target"]: alert for alert in attacks}


def reports_are_stored_once(outcome):
    return [
        f"report {number} of {agent} is stored {copies} times"
        for agent, spooled in outcome.spooled.items()
        for number, copies in sorted(not_stored_once(spooled, outcome.stored[agent]).items())
    ]


def floods_are_alerted(outcome):
    """A blind alert excuses a delay, and no more: in the end each flood has an alert of its own."""
    excused = {"steady": set(), "flaky": outcome.refused}
    breaches = [
        f"{name} never heard of the flood on {target}"
        for name, alerts in outcome.alerts.items()
        for target in sorted(outcome.floods.keys() - alerted(alerts).keys() - excused[name])
    ]
    breaches += [f"no alert told of {what}" for what, came in outcome.awaited if not came]
    return breaches + ["the blind alert was never closed"] * outcome.still_blind


def bans_are_lifted(outcome):
    last = {call.split()[0]: call.split()[-1] for call in outcome.hook_calls}
    breaches = [f"the hook's last word on {address} is a ban" for address, action in last.items() if action == "ban"]
    breaches += [f"the store holds the ban on {address} as live" for address in outcome.live_bans]
    return breaches if last else ["nothing was banned"]


def breaches_of(outcome):
    return [*reports_are_stored_once(outcome), *floods_are_alerted(outcome), *bans_are_lifted(outcome)]
