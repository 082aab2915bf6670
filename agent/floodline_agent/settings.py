"""The agent's config file."""

import os
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from floodline_agent.detect.settings import PacketSettings
from floodline_agent.flows.settings import FlowSettings
from floodline_agent.logs.settings import LogSettings
from floodline_agent.packets.live.settings import CaptureSettings
from floodline_agent.probes.settings import Probes
from floodline_agent.uplink.settings import UplinkSettings
from floodline_agent.vote import VoteSettings
from floodline_common.errors import FloodlineError
from floodline_common.networks_list import read_networks
from floodline_common.settings import Section, default_state_dir, load_settings

SYSTEM_CONFIG = Path("/etc/floodline/agent.toml")


class AgentPacketSettings(PacketSettings):
    # Adds to `protect` from files with one network a line, such as FastNetMon's networks_list.
    protect_files: tuple[Path, ...] = ()
    # Adds to `allow_sources` from such files.
    allow_sources_files: tuple[Path, ...] = ()
    # Adds to `allow_targets` from such files, as FastNetMon's networks_whitelist is.
    allow_targets_files: tuple[Path, ...] = ()


class AgentLogSettings(LogSettings):
    # Off, no log is read and DistilBERT is not loaded.
    enabled: bool = True


class AgentSettings(Section):
    # The key, the spool, log cursors and what was learnt about each target. Unset, it is the folder that systemd gives
    # the unit, or else ~/.local/state/floodline-agent.
    state_dir: Path = field(default_factory=lambda: default_state_dir("floodline-agent"))
    # A folder of retrained models. Those that it lacks are the shipped ones.
    models: Path | None = None
    capture: CaptureSettings = CaptureSettings()
    packets: AgentPacketSettings = AgentPacketSettings()
    flows: FlowSettings = FlowSettings()
    logs: AgentLogSettings = AgentLogSettings()
    probe: Probes = ()
    vote: VoteSettings = VoteSettings()
    uplink: UplinkSettings = UplinkSettings()

    @property
    def flow_link_megabits(self) -> float | None:
        return self.flows.link_megabits or self.capture.link_megabits


def load_agent_settings(config: Path | None) -> AgentSettings:
    """From `config`, or else the system's file if there is one. The networks in the files that it names are added."""
    if config is None and os.access(SYSTEM_CONFIG, os.F_OK):
        config = SYSTEM_CONFIG
    settings = load_settings(AgentSettings, config)
    if config is None:
        return settings
    lists: dict[str, Any] = {}
    mistakes = []
    for key in ("protect", "allow_sources", "allow_targets"):
        lists[key] = getattr(settings.packets, key)
        for path in getattr(settings.packets, f"{key}_files"):
            try:
                lists[key] += tuple(read_networks(config.parent / path))
            except FloodlineError as error:
                mistakes.append(f"packets.{key}_files: {error}")
    if mistakes:
        raise FloodlineError(f"{config}: {'; '.join(mistakes)}")
    return replace(settings, packets=replace(settings.packets, **lists))
