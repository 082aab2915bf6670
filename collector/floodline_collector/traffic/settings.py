"""The [traffic] section."""

from pathlib import Path

from floodline_common.settings import Section


class TrafficSettings(Section):
    # Files that give the AS and the country of an attack's sources. The first that knows a thing is believed.
    mmdb: tuple[Path, ...] = ()
