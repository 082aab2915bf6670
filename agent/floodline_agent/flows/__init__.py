"""sFlow, NetFlow and IPFIX, turned into the same columns as a capture."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from floodline_agent.flows.settings import FlowSettings

if TYPE_CHECKING:
    from floodline_agent.flows.decoder import FlowDecoder
    from floodline_agent.flows.files import read_flows
    from floodline_agent.flows.listener import FlowListener

__all__ = ["FlowDecoder", "FlowListener", "FlowSettings", "read_flows"]
_MODULES = {"FlowDecoder": "decoder", "FlowListener": "listener", "read_flows": "files"}


def __getattr__(name: str) -> Any:
    """Imports on demand, so that an agent that takes no flows spends no memory on them."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
