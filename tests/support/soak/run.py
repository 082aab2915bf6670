"""Runs the lanes of faults on a site, with floods all the while, and gathers the outcome."""

import random
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from support.faults import number_of
from support.soak.breaking import lanes_of
from support.soak.checks import Outcome, alerted, bans_are_lifted, floods_are_alerted

_FLOOD_PERIOD = 2.5
# Longer than the longest pause before an alert or a hook is tried again.
_SETTLING = 150


class Soak:
    """Each fault comes once, and then more until there were `faults`. `scale` shortens the waits.

    The seed fixes each lane's faults and waits. How the lanes interleave is up to the machine.
    """

    def __init__(self, site, seed, faults=0, scale=1):
        self._site, self._seed, self._wanted, self._scale = site, seed, faults, scale
        self._lanes = [lane(site, random.Random(f"{seed} {lane.__name__}"), scale) for lane in lanes_of(site)]
        self._over = threading.Event()
        self.injected = []

    def run(self):
        with ThreadPoolExecutor(len(self._lanes) + 1) as threads:
            flooding = threads.submit(self._keep_flooding)
            try:
                for lane in [threads.submit(self._keep_breaking, lane) for lane in self._lanes]:
                    lane.result()
            finally:
                self._over.set()
            flooding.result()
        for agent in self._site.agents:
            agent.finish()
        return self._settled()

    def figures(self, outcome):
        site, told = self._site, alerted(outcome.alerts["steady"])
        delays = [told[target]["received"] - began for target, began in outcome.floods.items() if target in told]
        blind = [alert for alert in outcome.alerts["steady"] if alert["kind"] == "blind" and alert["event"] == "open"]
        return {
            "faults": len(self.injected),
            "by_kind": dict(sorted(Counter(self.injected).items())),
            "reports": sum(map(len, outcome.spooled.values())),
            "floods": len(outcome.floods),
            "median_seconds_to_alert": round(statistics.median(delays or [0]), 1),
            "most_seconds_to_alert": round(max(delays, default=0), 1),
            "faults_held_until_an_alert": len(outcome.awaited),
            "blind_alerts_on_the_collector": sum(not alert["source"] for alert in blind),
            "blind_alerts_on_sources": sum(bool(alert["source"]) for alert in blind),
            "refusals_by_the_flaky_destination": site.flaky.refusals,
            "alerts_given_up_as_bad_messages": len(outcome.refused),
            "banned_addresses": len({call.split()[0] for call in outcome.hook_calls if call.endswith(" ban")}),
            "failed_starts": site.failed_starts,
            "crashes": site.crashes,
            "tracebacks": site.collector.log.read_text().count("Traceback"),
        }

    def _keep_breaking(self, lane):
        deck = lane.chance.sample(kinds := list(dict.fromkeys(lane.deck)), len(kinds))
        owed = len(deck)
        while owed > 0 or len(self.injected) < self._wanted:
            if self._over.wait(lane.chance.uniform(0, 2) * lane.rest * self._scale):
                return
            deck = deck or lane.chance.sample(lane.deck, len(lane.deck))
            self.injected.append(fault := deck.pop())
            try:
                getattr(lane, fault)()
            except BaseException:
                self._over.set()
                raise
            owed -= 1

    def _keep_flooding(self):
        site, chance = self._site, random.Random(self._seed)
        while True:
            site.flood(chance.choice(site.agents), site.new_targets(1))
            if self._over.wait(chance.uniform(0, 2) * _FLOOD_PERIOD * self._scale):
                return

    def _settled(self):
        deadline = time.monotonic() + _SETTLING
        with self._site.collector.store() as store:
            while True:
                outcome = self._outcome(store)
                unsettled = floods_are_alerted(replace(outcome, awaited=[])) or bans_are_lifted(outcome)
                if not unsettled or time.monotonic() > deadline:
                    break
                time.sleep(1)
            for heard in store.reports.between(0, 2**40):
                outcome.stored[heard.agent].append(number_of(heard))
        return outcome

    def _outcome(self, store):
        site, agents = self._site, {"web1": self._site.web, "edge1": self._site.edge}
        given_up = store.alerts.latest(10**6) if store.alerts.given_up() else []
        return Outcome(
            spooled={name: list(agent.spooled()) for name, agent in agents.items()},
            stored={name: [] for name in agents},
            floods=site.web.floods() | site.edge.floods(),
            alerts={"steady": list(site.steady.documents), "flaky": list(site.flaky.documents)},
            refused={
                one.alert.target
                for one in given_up
                if (one.destination, one.state, one.alert.kind) == ("flaky", "given up", "attack")
                and "answered 400" in one.problem
            },
            awaited=[one for lane in self._lanes for one in lane.awaited],
            still_blind=site.blind_alert_stands(),
            live_bans=[ban.address for ban in store.bans.live()],
            hook_calls=site.hook.calls,
        )
