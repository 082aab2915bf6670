import asyncio
import threading
import time
from contextlib import closing, suppress

import pytest

from floodline_collector.alerts import direct
from floodline_collector.alerts.direct import DirectAlert
from floodline_collector.alerts.settings import AlertSettings, Destination
from floodline_collector.fleet.server import FleetServer
from floodline_collector.fleet.settings import FleetSettings
from floodline_collector.fleet.votes import Vote
from floodline_collector.health import watch
from floodline_collector.health.faults import STORE, Fault, all_clear, bulletin
from floodline_collector.health.heartbeat import keep_beating
from floodline_collector.health.settings import HeartbeatSettings
from floodline_collector.jobs import Failures, Job, StepExecutor, keep_running
from floodline_collector.settings import CollectorSettings
from floodline_collector.store import open_store
from floodline_common.backoff import Backoff
from support.alerting import VICTIM, receiver

FULL = [Fault(STORE, "the disk is full")]


@pytest.fixture
def store():
    with closing(open_store(":memory:")) as opened:
        yield opened


async def until(condition, doing=lambda: None):
    async with asyncio.timeout(60):
        while not condition():
            doing()
            await asyncio.sleep(0.01)


def events(web):
    return [alert["event"] for alert in web.documents]


def test_a_failure_counts_when_it_lasts_or_keeps_coming_back():
    failures = Failures()
    for now in (0, 2, 100):
        failures.note("full", now)
        assert failures.lasting(now) == ""
    failures.note("still full", 108)
    assert (failures.lasting(115), failures.lasting(120)) == ("still full", "")


@pytest.mark.parametrize("where", ["thread", "loop"])
def test_a_job_that_hangs_is_at_fault_until_it_goes_on(store, where):
    go_on = threading.Event()

    async def run():
        await (asyncio.to_thread(go_on.wait) if where == "thread" else until(go_on.is_set))
        while True:
            await asyncio.to_thread(time.sleep, 0.01)

    async def scene():
        asyncio.get_running_loop().set_default_executor(StepExecutor(2, 2))
        job = Job("bans", run, **{"longest_step" if where == "thread" else "longest_rest": 0.3})
        running = asyncio.create_task(keep_running(job, store))
        try:
            await until(lambda: "the bans job has been stuck" in job.fault(time.monotonic()))
        finally:
            go_on.set()
        await until(lambda: not job.fault(time.monotonic()))
        running.cancel()

    asyncio.run(scene())


def test_the_pool_has_all_its_threads_from_the_start_and_uses_the_spare_ones_last():
    def wait_for_all(barrier):
        barrier.wait(10)
        return threading.current_thread()

    before = set(threading.enumerate())
    with StepExecutor(2, 3) as pool:
        started = set(threading.enumerate()) - before
        first = set(pool.map(wait_for_all, [threading.Barrier(2)] * 2))
        assert first == pool._usual._threads
        assert len(set(pool.map(wait_for_all, [threading.Barrier(5)] * 5)) & started) == 5
    assert not any(thread.is_alive() for thread in first)


def test_fusion_is_judged_by_its_results_and_the_authority_by_its_file(store, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "FUSION_PATIENCE", 0)
    monkeypatch.setattr(watch, "_PROBE_PERIOD", 0.01)
    settings = CollectorSettings(state_dir=tmp_path, fleet=FleetSettings(listen="127.0.0.1:0"))

    async def scene():
        watching = watch.Watch(store, FleetServer(store, settings.fleet, tmp_path, list), lambda: settings)

        def says(words):
            return until(lambda: any(words in fault.cause for fault in watching.faults()))

        async with watching.running():
            store.marks.add_urgent([("edge", (now := int(time.time()), now + 1))])
            await says("for fusion")
            store.marks.finish(store.marks.waiting(urgent=True))
            await until(lambda: not watching.faults())
            store.unfused.replace(range(now, now + 30), [now], "KeyError()", now)
            await says("KeyError()")
            (tmp_path / "authority.pem").unlink()
            await says("authority.pem is gone")
            monkeypatch.setattr(store.unfused, "between", lambda _: 1 / 0)
            await says("a health check has stopped")

    asyncio.run(scene())


def test_each_destination_hears_in_its_own_time_and_as_it_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(direct, "_RETRY", Backoff(0.01, 0.01))
    votes = {"web1": Vote(time.time(), 50_000, VICTIM)}

    async def scene():
        alert = DirectAlert(tmp_path, "[::]:7469")
        wanted = [
            Destination(name="flaky", webhook=flaky.url, min_level="critical"),
            Destination(name="phone", webhook=phone.url, follow_ups=False),
            Destination(name="other", webhook=other.url, kinds=("attack",)),
        ]
        flaky.status = 503
        await until(lambda: phone.documents and flaky.refusals > 1, lambda: alert.stand(bulletin(FULL, {}), wanted))
        flaky.status = 200
        await until(lambda: flaky.documents, lambda: alert.stand(bulletin(FULL, {}), wanted))
        told = flaky.documents, phone.documents
        await until(lambda: min(map(len, told)) == 2, lambda: alert.stand(bulletin(FULL, votes), wanted))
        await until(lambda: not list(tmp_path.iterdir()), lambda: alert.close(all_clear(), wanted))

    with receiver() as flaky, receiver() as phone, receiver() as other:
        asyncio.run(scene())
    assert (events(flaky), events(phone), events(other)) == (["open", "escalation", "close"], ["open", "open"], [])
    assert len({alert["key"] for alert in flaky.documents}) == 1
    assert f"web1 ({VICTIM}, 50,000 packets/s)" in phone.documents[1]["summary"]


def test_a_job_that_no_page_depends_on_is_no_emergency():
    news = bulletin([Fault("forecast", "the forecast job fails", blinds=False)], {"web1": Vote(0, 1, VICTIM)})
    assert (news.concern.level, news.concern.agents) == ("medium", None)


def test_a_service_that_keeps_failing_to_start_says_so_once(tmp_path, monkeypatch):
    with receiver() as web:
        alerts = AlertSettings(destination=(Destination(name="web", webhook=web.url),))
        settings = CollectorSettings(state_dir=tmp_path, alerts=alerts)
        asyncio.run(watch.tell_of_failed_start(settings, "connection failed"))
        assert events(web) == []
        monkeypatch.setattr(watch, "_START_PATIENCE", 0)
        for web.status in (503, 200, 200):
            asyncio.run(watch.tell_of_failed_start(settings, "connection failed"))
    assert events(web) == ["open"]
    assert "cannot start: connection failed" in web.documents[0]["summary"]


def test_the_heartbeat_is_sent_only_while_healthy():
    requests, answers = [], [False] * 3

    async def answer(reader, writer):
        requests.append((await reader.readline(), len(answers)))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def scene():
        async with await asyncio.start_server(answer, "127.0.0.1") as server:
            settings = HeartbeatSettings(url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/ping", interval=1)
            beating = asyncio.create_task(keep_beating(lambda: settings, lambda: answers.pop() if answers else True))
            await until(lambda: len(requests) == 2)
            beating.cancel()
            with suppress(asyncio.CancelledError):
                await beating

    asyncio.run(scene())
    assert requests == [(b"GET /ping HTTP/1.1\r\n", 0)] * 2
