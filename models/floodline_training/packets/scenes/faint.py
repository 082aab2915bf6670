"""Simulated floods that are as faint as background scans or keepalives, but all forged and aimed at one port."""

from floodline_common.protocols import ACK, SYN, TCP
from floodline_training.lab.simulated import floods
from floodline_training.lab.simulated.scenarios import Scenario, View
from floodline_training.lab.simulated.stage import Stage

# Each with its flags, and its lowest and highest packets a second.
_FLOODS = (("syn-flood", SYN, 35, 150), ("ack-flood", ACK, 150, 1500))


def faint_scenario(seed: int) -> Scenario:
    (name, flags, *rates), view = _FLOODS[seed % 2], View(inbound_only=True)
    stage = Stage((seed, 14), 3, version=(4, 4, 6)[seed % 3], shows_replies=False)

    def flood(stage: Stage) -> None:
        senders = floods.draw_senders(stage, stage.between(*rates), 0)
        peers = floods.aimed(stage, senders, stage.ports(len(senders)), stage.one_of(22, 80, 80, 443), TCP)
        stage.send(peers, senders.times, flags=flags, header=20)

    stage.play(flood, attack=True)
    return Scenario(name, view.of(stage.traffic()), view, stage.target, stage.seconds, (name,), stage.epoch, 0)
