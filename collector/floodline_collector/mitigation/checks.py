"""What `floodline check` says of the back ends. It announces nothing and runs no script."""

import asyncio

from floodline_collector.mitigation.script_check import why_it_cannot_run
from floodline_collector.mitigation.settings import BanSettings
from floodline_common.checks import Outcome, Results


def check_hook(bans: BanSettings) -> Results:
    if bans.hook is None:
        return
    if fault := why_it_cannot_run(bans.hook):
        yield "failed", fault
    else:
        yield "ok", f"{bans.hook} can be run, and bans are {'armed' if bans.armed else 'not armed'}"


def check_speaker(bans: BanSettings) -> Results:
    if not bans.speakers:
        return
    from floodline_collector.mitigation.backends import SPEAKERS
    from floodline_collector.mitigation.backends.speaker import FAMILIES, SpeakerFault

    bad: Outcome = "failed" if bans.armed else "warning"
    versions = {network.version for network in bans.networks} or {4}
    for speaker in SPEAKERS:
        if (section := getattr(bans, speaker.name)) is None:
            continue
        try:
            found = asyncio.run(speaker.established(bans))
        except SpeakerFault as error:
            yield bad, f"{speaker.name} {error}"
            continue
        for family in FAMILIES:
            if family.version in versions and (section.flowspec or not family.is_flowspec):
                is_up = family in found
                yield (
                    "ok" if is_up else bad,
                    f"{speaker.name} has {'an' if is_up else 'no'} established peer for {family}",
                )
