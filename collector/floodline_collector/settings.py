"""The collector's config file."""

import os
from dataclasses import field, replace
from pathlib import Path
from typing import Annotated

from floodline_agent.probes.settings import Probes
from floodline_agent.vote import VoteSettings
from floodline_collector.alerts.settings import AlertSettings
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.health.settings import HeartbeatSettings
from floodline_collector.mitigation.script_check import why_it_cannot_run
from floodline_collector.mitigation.settings import BanSettings
from floodline_collector.model.service import DEFAULT_SERVICE, Service
from floodline_collector.social.settings import SocialSettings
from floodline_collector.store.settings import RetentionSettings
from floodline_collector.traffic.settings import TrafficSettings
from floodline_collector.web.settings import WebSettings
from floodline_common.errors import FloodlineError
from floodline_common.settings import Section, default_state_dir, load_settings

SYSTEM_CONFIG = Path("/etc/floodline/collector.toml")


def _names_differ(services: tuple[Service, ...]) -> tuple[Service, ...]:
    names = [service.name for service in services]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ValueError(f"two services are named {', '.join(repeated)}")
    return services


class CollectorSettings(Section):
    # Keys, and the database unless `db` says otherwise. Unset, it is the folder that systemd gives the unit, or else
    # ~/.local/state/floodline.
    state_dir: Path = field(default_factory=lambda: default_state_dir("floodline"))
    # A SQLite file or a postgresql:// URL.
    db: str | None = field(default=None, repr=False)
    service: Annotated[tuple[Service, ...], _names_differ] = ()
    probe: Probes = ()
    vote: VoteSettings = VoteSettings()
    fleet: FleetSettings = FleetSettings()
    web: WebSettings = WebSettings()
    social: SocialSettings = SocialSettings()
    alerts: AlertSettings = AlertSettings()
    heartbeat: HeartbeatSettings = HeartbeatSettings()
    bans: BanSettings = BanSettings()
    traffic: TrafficSettings = TrafficSettings()
    retention: RetentionSettings = RetentionSettings()

    def check(self) -> None:
        self.alerts.check_services([service.name for service in self.services])
        self.bans.check_services([service.name for service in self.services])

    @property
    def services(self) -> tuple[Service, ...]:
        """Those that are configured, and `default` if something may be left that none of them claims."""
        if any(s.name == DEFAULT_SERVICE or not (s.networks or s.agents) for s in self.service):
            return self.service
        return (*self.service, Service())

    @property
    def database(self) -> str:
        return self.db or str(self.state_dir / "floodline.db")


def config_file(named: Path | None) -> Path | None:
    return SYSTEM_CONFIG if named is None and os.access(SYSTEM_CONFIG, os.F_OK) else named


def read_settings(config: Path | None, db: str | None = None, *, to_serve: bool = False) -> CollectorSettings:
    """Only a collector needs to be able to run the hook: a command may be another user's, or on another machine."""
    config = config_file(config)
    settings = load_settings(CollectorSettings, config)
    if to_serve and settings.bans.armed and settings.bans.hook and (fault := why_it_cannot_run(settings.bans.hook)):
        raise FloodlineError(f"{config}: bans.hook: {fault}")
    return settings if db is None else replace(settings, db=db)
