"""What `floodline check` says of the back ends. It announces nothing and runs no script."""

import asyncio

from floodline_collector.mitigation.script_check import why_it_cannot_run
from floodline_collector.mitigation.settings import BanSettings
from floodline_common.checks import Results


def check_hook(bans: BanSettings) -> Results:
    if bans.hook is None:
        return
    if fault := why_it_cannot_run(bans.hook):
        yield "failed", fault
    else:
        yield "ok", f"{bans.hook} can be run, and bans are {'armed' if bans.armed else 'not armed'}"


def check_speaker(bans: BanSettings) -> Results:
    if bans.speaker is None:
        return
    from floodline_collector.mitigation.backends.exabgp import Exabgp
    from floodline_collector.mitigation.backends.gobgp import Gobgp
    from floodline_collector.mitigation.backends.speaker import FAMILIES, Family, SpeakerFault

    speaker = Gobgp if bans.gobgp else Exabgp

    async def established() -> set[Family]:
        async with speaker.connect(bans) as session:
            return await session.established()

    try:
        found = asyncio.run(established())
    except SpeakerFault as error:
        yield "failed" if bans.armed else "warning", f"{speaker.name} {error}"
        return
    versions = {network.version for network in bans.networks} or {4}
    for family in FAMILIES:
        if family.version in versions and (bans.speaker.flowspec or not family.is_flowspec):
            if family in found:
                yield "ok", f"{speaker.name} has an established peer for {family}"
            else:
                yield "failed" if bans.armed else "warning", f"{speaker.name} has no established peer for {family}"
