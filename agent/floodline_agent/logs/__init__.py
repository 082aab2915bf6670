"""The log witness: says whether the host is suffering."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from floodline_agent.logs.reading import read_logs
    from floodline_agent.logs.watcher import LogWatcher
    from floodline_agent.logs.witness import LogWitness

__all__ = ["LogWatcher", "LogWitness", "read_logs"]
_MODULES = {"LogWatcher": "watcher", "LogWitness": "witness", "read_logs": "reading"}


def __getattr__(name: str) -> Any:
    """Imports on demand, so that reading the settings does not load numpy."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
