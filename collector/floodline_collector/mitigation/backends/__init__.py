"""The ways in which a ban or a rule is carried out."""

from floodline_collector.mitigation.backends.exabgp import Exabgp
from floodline_collector.mitigation.backends.gobgp import Gobgp
from floodline_collector.mitigation.backends.interface import Backend, Workplace
from floodline_collector.mitigation.backends.script import Script
from floodline_collector.mitigation.backends.speaker import Speaker
from floodline_collector.mitigation.settings import BanSettings

SPEAKERS: list[type[Speaker]] = [Gobgp, Exabgp]
BACKENDS: list[type[Backend]] = [*SPEAKERS, Script]


def configured(settings: BanSettings, place: Workplace) -> list[Backend]:
    return [backend(settings, place) for backend in BACKENDS if getattr(settings, backend.name)]
