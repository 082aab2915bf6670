"""The exceptions in a database that the first release wrote."""

from contextlib import closing

from floodline_collector.store import open_store
from floodline_common.times import DAY
from support.evidence import T0
from support.released import python, released

__all__ = ["released"]

RULINGS = """
import sys
from floodline_collector import actions
from floodline_collector.store import open_store
from support.evidence import T0, Feeder, flood

store = open_store(sys.argv[1])

def attack(at, host, **options):
    Feeder(store).feed(flood(T0 + at, f"192.0.2.{host}", **options))
    return store.incidents.between(T0 + at, T0 + at + 1)[-1]

def rule(incident, action, **fields):
    actions.perform(store, incident, action, fields, T0)

# An earlier and heavier false alarm made no exception.
rule(attack(0, 1, rate=900_000), "false-alarm")
rule(attack(1000, 1, rate=300), "false-alarm", except_for="1d")
# Two vectors.
attack(2000, 2, rate=2000)
rule(attack(2001, 2, rate=1000, vector="udp-flood"), "false-alarm", except_for="2d")
# Merged into an older incident after the ruling.
attack(3000, 3, rate=600)
rule(attack(3500, 3, rate=400), "false-alarm", except_for="3d")
attack(3250, 3, rate=600)
# Merged, and then marked as real.
attack(5000, 4)
rule(attack(5500, 4), "false-alarm", except_for="1d")
rule(attack(5250, 4), "real")
# Opened again by a real flood.
rule(attack(7000, 5, rate=300), "false-alarm", except_for="1d")
attack(7001, 5, rate=300_000, vector="udp-flood")
store.close()
"""


def test_each_gets_its_incident_and_a_cap_and_ends_where_the_ruling_did_not_stand(released, store_location, caplog):
    with released.installed():
        python("-c", RULINGS, store_location)
    with closing(open_store(store_location)) as store:
        active = store.exceptions.active(T0)
    assert [held[1:7] for held in active] == [
        (2, "192.0.2.1", "syn-flood", T0 + DAY, 450, 450 * 480),
        (3, "192.0.2.2", "syn-flood", T0 + 2 * DAY, 3000, 3000 * 480),
        (3, "192.0.2.2", "udp-flood", T0 + 2 * DAY, 3000, 3000 * 480),
        (5, "192.0.2.3", "syn-flood", T0 + 3 * DAY, 600, 600 * 480),
    ]
    assert [message.split()[5] for message in caplog.messages] == ["192.0.2.4", "192.0.2.5"]
