"""sFlow, NetFlow and IPFIX, turned into the same columns as a capture."""

from floodline_agent.flows.decoder import FlowDecoder
from floodline_agent.flows.files import read_flows
from floodline_agent.flows.listener import FlowListener
from floodline_agent.flows.settings import FlowSettings

__all__ = ["FlowDecoder", "FlowListener", "FlowSettings", "read_flows"]
