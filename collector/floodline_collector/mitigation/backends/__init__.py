"""The ways in which a ban is carried out."""

from floodline_collector.mitigation.backends.interface import Backend
from floodline_collector.mitigation.backends.script import Script
from floodline_collector.mitigation.settings import BanSettings

BACKENDS: list[type[Backend]] = [Script]


def configured(settings: BanSettings) -> list[type[Backend]]:
    return [backend for backend in BACKENDS if getattr(settings, backend.name)]
