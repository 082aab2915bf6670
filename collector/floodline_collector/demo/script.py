"""What happens in the simulated hour. Only the input is scripted: the verdicts are the models'."""

from typing import NamedTuple

from floodline_common.times import MINUTE

SERVICE = "simulated-shop"
"""The name marks everything that is stored or shown of the demo."""
SITE = "shop.example"
NETWORK = "192.0.2.0/24"
WEB_SERVER, MAIL_SERVER, BACKUP_SERVER = "192.0.2.7", "192.0.2.25", "192.0.2.40"
SAMPLING = 200
"""The router's capture holds one packet in this many."""


class Scene(NamedTuple):
    """Times are seconds into the hour."""

    start: int
    end: int
    caption: str

    def holds(self, second: float) -> bool:
        return self.start <= second < self.end


DOWNLOAD = Scene(4 * MINUTE, 8 * MINUTE, f"{BACKUP_SERVER} downloads a backup at 900 Mbit/s")
PROMOTION = Scene(10 * MINUTE, 21 * MINUTE, "a promotion brings a crowd of shoppers, and a wave of posts")
ABSORBED = Scene(24 * MINUTE, 27 * MINUTE, f"NTP replies flood {MAIL_SERVER}")
HTTP_FLOOD = Scene(30 * MINUTE, 33 * MINUTE, "400 bots search the shop for random words, and its pages slow down")
FLOOD = Scene(41 * MINUTE, 59 * MINUTE, f"forged SYNs flood {WEB_SERVER}")
SUFFERING = Scene(43 * MINUTE, 59 * MINUTE, "web1 begins to drop connections")
COMPLAINTS = Scene(46 * MINUTE, 60 * MINUTE, "shoppers begin to complain")
SCENES = (DOWNLOAD, PROMOTION, ABSORBED, HTTP_FLOOD, FLOOD, SUFFERING, COMPLAINTS)

PRESENT = 54 * MINUTE
"""The demo starts this far into the hour, in its last flood: mitigation acts only on one that is going on."""
USUAL_LATENCY = 0.03


def share_served(second: int) -> float:
    """Of the web server's visitors."""
    return 0.25 if SUFFERING.holds(second) else 1


def latency(second: int) -> float:
    """Of the web server's answers."""
    return USUAL_LATENCY * (80 if HTTP_FLOOD.holds(second) else 25 if SUFFERING.holds(second) else 1)
