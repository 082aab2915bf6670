"""A real agent on a test host loses its sources."""

import time

from floodline_training.lab.namespaces import direct_network
from support.agents import RunningAgent
from support.alerting import Watcher
from support.fleet import Collector, wait_for
from support.lab import needs_namespaces

pytestmark = needs_namespaces


def test_a_deleted_interface_a_removed_log_and_an_unheard_exporter_each_alert(tmp_path):
    followed, quiet = tmp_path / "error.log", tmp_path / "quiet.log"
    followed.touch()
    quiet.touch()
    config = f'[logs]\njournal = false\nfiles = ["{followed}", "{quiet}"]\n'
    config += '[flows]\nlisten = "127.0.0.1:2055"\nexporters = "127.0.0.9"'
    with direct_network() as network, network.server.entered(), Collector(tmp_path / "collector") as collector:
        agent = RunningAgent(network.server, tmp_path / "agent", config)
        collector.enrol("web1", agent.state_dir)
        with agent, collector.store() as store:

            def sources():
                return store.agents.get("web1").health.sources

            [interface] = wait_for(lambda: [one.name for one in sources() if one.kind == "interface"], "health")
            network.server.run("ip", "link", "delete", interface)
            followed.unlink()
            wait_for(lambda: sum(bool(one.problem) for one in sources()) == 3, "three problems")
            watcher = Watcher(store, kinds=["blind"])
            assert watcher.plan(time.time() - 121) == []
            alerts = watcher.plan(time.time())
    assert {alert.source.name for alert in alerts} == {interface, str(followed), "127.0.0.9"}
