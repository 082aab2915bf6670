"""What happens in the simulated hour. Only the input is scripted: the verdicts are the models'."""

from typing import NamedTuple

from floodline_common.times import MINUTE

SERVICE = "simulated-shop"
"""The name marks everything that is stored or shown of the demo."""
NETWORK = "192.0.2.0/24"
WEB_SERVER, MAIL_SERVER, BACKUP_SERVER = "192.0.2.7", "192.0.2.25", "192.0.2.40"
SAMPLING = 200
"""The router's capture holds one packet in this many."""


class Scene(NamedTuple):
    """Times are seconds into the hour."""

    start: int
    end: int
    caption: str


DOWNLOAD = Scene(5 * MINUTE, 9 * MINUTE, f"{BACKUP_SERVER} downloads a backup at 900 Mbit/s")
PROMOTION = Scene(12 * MINUTE, 24 * MINUTE, "a promotion brings a crowd of shoppers, and a wave of posts")
ABSORBED = Scene(28 * MINUTE, 31 * MINUTE, f"NTP replies flood {MAIL_SERVER}")
FLOOD = Scene(44 * MINUTE, 58 * MINUTE, f"forged SYNs flood {WEB_SERVER}")
SUFFERING = Scene(46 * MINUTE, 58 * MINUTE, "web1 begins to drop connections")
COMPLAINTS = Scene(49 * MINUTE, 60 * MINUTE, "shoppers begin to complain")
SCENES = (DOWNLOAD, PROMOTION, ABSORBED, FLOOD, SUFFERING, COMPLAINTS)
