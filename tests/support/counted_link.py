"""A router with a real agent and collector, to hold the traffic history against its interface's own counters."""

import json
import subprocess
from contextlib import contextmanager

from floodline_training.lab.namespaces import SERVER, SERVER_NETWORK, routed_network
from support.agents import RunningAgent
from support.fleet import Collector, wait_for

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
NETWORKS = json.dumps(list(SERVER_NETWORK.values()))


def _counters(router):
    (fields,) = [line.split(":")[1].split() for line in router.read_proc("dev").splitlines() if "wan:" in line]
    return {"in_bytes": fields[0], "in_packets": fields[1], "out_bytes": fields[8], "out_packets": fields[9]}


def transfer(network, port, *options, version=4):
    """Starts iperf3 with these options, and returns its client."""
    network.server.start("iperf3", "-s", "-1", "-p", port, seconds=300, **QUIET)
    network.server.wait_for_port(port)
    return network.client.start("iperf3", "-c", SERVER[version], "-p", port, *options, seconds=300, **QUIET)


@contextmanager
def counted_link(folder, config=""):
    """Gives the network and a dict. When the block ends, that has the `counters` and each link's `history`."""
    config = f'[packets]\nprotect = {NETWORKS}\n[capture]\ninterfaces = ["wan"]\n{config}'
    with routed_network() as network, network.router.entered(), Collector(folder / "collector") as collector:
        agent, result = RunningAgent(network.router, folder / "agent", config, "--no-logs"), {}
        collector.enrol("edge", agent.state_dir)
        with agent:
            before = _counters(network.router)
            yield network, result
            result["counters"] = {
                name: int(count) - int(before[name]) for name, count in _counters(network.router).items()
            }
        # A stopping agent waits only a second for the collector, and the next start sends the rest.
        if "left in the spool" in agent.log:
            with agent:
                wait_for(lambda: not list(agent.state_dir.glob("spool/*.quiet")), "the spool to empty")
        with collector.store() as store:
            wait_for(lambda: store.traffic.extent() and not store.traffic.waiting(1), "the counts to be filed")
        result["history"] = {link["link"]: link for link in json.loads(collector.run("traffic", "--json"))["links"]}
