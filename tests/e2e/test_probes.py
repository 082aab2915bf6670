"""A real collector and a real agent each probe a web server on loopback that is stopped."""

import json
import subprocess

from support.fleet import FLOODLINE_AGENT, Collector
from support.waiting import free_port, wait_for


def test_a_stopped_server_is_one_incident_with_the_word_of_each_prober(tmp_path):
    port = free_port()
    probe = f'[[probe]]\nurl = "http://127.0.0.1:{port}/"\ntarget = "203.0.113.10"\nevery = "1s"\ntimeout = "30s"\n'
    (config := tmp_path / "agent.toml").write_text(probe)
    command = [FLOODLINE_AGENT, "run", "--config", config, "--state-dir", tmp_path / "agent"]
    with Collector(tmp_path / "collector", probe) as collector, collector.store() as store:
        collector.enrol("far", tmp_path / "agent")
        with subprocess.Popen([*command, "--no-packets", "--no-logs"]) as agent:

            def is_down_for_both():
                found = [one.finding.harmed for one in store.incidents.open_ones()]
                return found and [reading.outcome for reading in found[0]] == ["down", "down"]

            try:
                wait_for(is_down_for_both, "both probers")
            finally:
                agent.terminate()
        [incident] = json.loads(collector.run("incidents", "list", "--json"))["incidents"]
        shown = collector.run("incidents", "show", "1")
    assert (incident["kind"], incident["level"], incident["witnesses"]) == ("overload", "critical", ["probes"])
    assert incident["headline"] == f"Service down on 203.0.113.10; port {port} refuses connections; every probe fails"
    assert "probes, by far" in shown
    assert "probes, by collector" in shown
