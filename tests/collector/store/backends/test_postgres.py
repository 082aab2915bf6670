import asyncio
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from floodline_collector.jobs import Wakeup, relay_job, together
from floodline_collector.store import connect, open_store
from floodline_collector.store.backends.database import FUSION_LEASE, StoreUnavailable, Table
from floodline_common.errors import FloodlineError
from floodline_common.times import DAY
from support.postgres import PASSWORD
from support.waiting import free_port, wait_for

SAMPLES = Table("samples", {"time": float}, key=("time",), partition_by="time")
ADD_SAMPLE = "INSERT INTO samples (time) VALUES (?)"


@pytest.fixture
def store_location(postgres):
    return postgres.new_location()


def test_partitions_are_made_on_demand_and_dropped_whole(store_location):
    with closing(connect(store_location, [SAMPLES], create=True)) as database:
        database.create_table(SAMPLES)
        database.execute_many(ADD_SAMPLE, [(day * DAY + 0.5,) for day in (20000, 20001, 20005)])
        database.expire(SAMPLES, 20001 * DAY)
        partitions = database.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() ORDER BY 1")
        assert partitions == [("samples",), ("samples_day_20001",), ("samples_day_20005",)]


def test_a_partition_that_another_collector_dropped_is_made_again(store_location):
    ours, theirs = (connect(store_location, [SAMPLES], create=True) for _ in range(2))
    with closing(ours), closing(theirs):
        ours.create_table(SAMPLES)
        ours.execute(ADD_SAMPLE, (1,))
        theirs.expire(SAMPLES, DAY)
        ours.execute(ADD_SAMPLE, (2,))
        assert theirs.query("SELECT time FROM samples") == [(2,)]


def test_callers_wait_while_all_connections_are_in_use(store):
    ten_at_once = threading.Barrier(10)

    def session(_):
        with store.database.transaction():
            ten_at_once.wait(60)
            return store.database.query("SELECT pg_backend_pid() FROM pg_sleep(0.6)")[0]

    with ThreadPoolExecutor(20) as threads:
        assert len(set(threads.map(session, range(20)))) == 10


def test_a_swallowed_error_is_no_commit(store):
    with pytest.raises(StoreUnavailable), store.database.transaction(), suppress(FloodlineError):
        store.database.query("SELECT 1 / 0")


def test_a_lease_passes_on_when_its_collector_goes(store, store_location):
    with closing(open_store(store_location)) as other:
        assert other.database.lease("job").held()
        lease = store.database.lease("job")
        assert not lease.held()
    assert wait_for(lease.held)


def test_the_holders_of_a_shared_lease_each_have_a_place(store, store_location):
    with closing(open_store(store_location)) as other:
        both = store.database, other.database
        assert all(database.lease(FUSION_LEASE, shared=True).held() for database in both)
        assert {database.place_among_holders(FUSION_LEASE) for database in both} == {(0, 2), (1, 2)}
    wait_for(lambda: store.database.place_among_holders(FUSION_LEASE) == (0, 1))
    assert store.database.is_served()


def test_a_ring_is_heard_in_the_other_collector_and_does_not_echo(store, store_location):
    async def ring_and_listen(databases):
        here, there = Wakeup(), Wakeup()
        jobs = [relay_job(one.intercom, {"stored": bell}) for one, bell in zip(databases, (here, there), strict=True)]
        running, heard = asyncio.create_task(together(*(job.run() for job in jobs))), there.listener()
        async with asyncio.timeout(60):
            while not heard.event.is_set():
                here.ring()
                await asyncio.sleep(0.05)
        echo = here.listener()
        await asyncio.sleep(0.2)
        running.cancel()
        return echo.event.is_set()

    with closing(open_store(store_location)) as other:
        assert not asyncio.run(ring_and_listen([store.database, other.database]))


def test_a_frozen_collector_loses_its_leases_and_learns_of_it(store, store_location, monkeypatch):
    with closing(open_store(store_location)) as other:
        with monkeypatch.context() as patch:
            patch.setattr("floodline_collector.store.backends.postgres_leases.LAPSE_SECONDS", 1)
            frozen = other.database.lease("job")
            assert frozen.held()
        successor = store.database.lease("job")
        assert wait_for(successor.held)
        successor.release()
        assert not frozen.held()
        assert frozen.held()


def test_everything_resumes_after_the_server_crashes(own_postgres):
    with closing(connect(own_postgres.url, [SAMPLES], create=True)) as database:
        database.create_table(SAMPLES)
        database.execute(ADD_SAMPLE, (1,))
        lease = database.lease("job")
        assert lease.held()
        with pytest.raises(StoreUnavailable), database.transaction():
            database.execute(ADD_SAMPLE, (2,))
            own_postgres.stop()
        with pytest.raises(StoreUnavailable, match="connection failed"):
            database.execute(ADD_SAMPLE, (3,))
        assert not lease.held()
        own_postgres.start()
        database.execute(ADD_SAMPLE, (4,))
        own_postgres.stop()
        own_postgres.start()
        assert database.query("SELECT time FROM samples ORDER BY time") == [(1,), (4,)]
        assert lease.held()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://floodline:wrong-{password}@127.0.0.1:{port}/postgres",
        "POSTGRES://floodline:{password}@127.0.0.1:{port}/missing",
        "postgresql://floodline:{password}@127.0.0.1:{closed}/postgres",
        "postgresql://127.0.0.1:{closed}/postgres?password={password}",
        "postgresql://floodline:a@{password}@127.0.0.1:{port}/postgres",
        "postgresql://floodline:1/{password}@127.0.0.1:{port}/postgres",
        "postgresql://floodline:%zz{password}@127.0.0.1:{port}/postgres",
        "postgresql://floodline:{password}@127.0.0.1:{port}/postgres?nonsense=1",
        "postgresql:/floodline:{password}@127.0.0.1:{port}/postgres",
        "postgresql+psycopg://floodline:{password}@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 password={password}",
    ],
)
def test_the_password_is_in_no_message(postgres, form):
    with pytest.raises(FloodlineError) as caught:
        open_store(form.format(password=PASSWORD, port=postgres.port, closed=free_port()))
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert "\n" not in str(caught.value)
