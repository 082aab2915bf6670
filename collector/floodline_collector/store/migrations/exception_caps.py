"""Version 1 kept an exception with neither its incident nor a cap. Both are found in the false alarm that made it."""

import json
import logging
from typing import Any

from floodline_collector.store.backends.database import Database
from floodline_collector.store.exceptions import Exceptions

log = logging.getLogger(__name__)


def cap_exceptions(database: Database) -> None:
    """Move the rows of `exemptions` to `exceptions`, which must exist, and drop that table."""
    false_alarms = _latest_false_alarms(database)
    for target, vector, expires in database.query("SELECT target, vector, expires FROM exemptions ORDER BY 3, 1, 2"):
        if found := false_alarms.get((target, vector)):
            incident, finding = found
            traffic = finding["traffic"]
            rates = traffic["packets_per_second"], traffic["bits_per_second"]
            Exceptions(database).grant(incident, target, vector, expires, *rates, finding["outbound"])
        else:
            # Its peak may be that of a real flood, so no rate is safe to ignore.
            log.warning(
                "the exception for %s on %s has ended: its incident was marked as real, or opened again", vector, target
            )
    database.execute("DROP TABLE exemptions")


def _latest_false_alarms(database: Database) -> dict[tuple[str, str], tuple[int, dict[str, Any]]]:
    """By target and vector. An exception kept later incidents from opening, so the latest is the one that made it."""
    latest = {}
    for incident, text in database.query(
        "SELECT id, finding FROM incidents WHERE ruling = 'false alarm' ORDER BY start_time, id"
    ):
        finding = json.loads(text)
        if finding["traffic"] and _final_ruling(database, incident) != "real":
            for vector in finding["vectors"]:
                latest[finding["target"], vector] = incident, finding
    return latest


def _final_ruling(database: Database, incident: int) -> str | None:
    """That of the incident which it became, through any merges."""
    ruling: str | None
    [(survivor, ruling)] = database.query("SELECT joined_to, ruling FROM incidents WHERE id = ?", (incident,))
    return ruling if survivor is None else _final_ruling(database, survivor)
