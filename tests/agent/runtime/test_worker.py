import threading

from floodline_agent.runtime import worker
from floodline_agent.runtime.worker import Status, Worker
from support.fleet import wait_for


class Flaky:
    name, broken, started, closed, steps = "logs", True, False, False, 0

    def start(self):
        self.started = True

    def step(self):
        self.steps += 1
        if self.broken:
            raise ValueError("no good")
        return 0.01

    def status(self):
        return Status([])

    def close(self):
        self.closed = True


def test_a_fault_shows_in_health_is_logged_once_and_is_outlived(monkeypatch, caplog):
    monkeypatch.setattr(worker, "PAUSE_AFTER_FAULT", 0.01)
    watch = Flaky()
    running = Worker(watch)
    assert not watch.started
    running.start()
    assert watch.started
    wait_for(lambda: watch.steps > 3)
    assert [source.problem for source in running.status.sources] == ["ValueError: no good"]
    watch.broken = False
    wait_for(lambda: not running.status.sources)
    running.stop()
    assert watch.closed
    assert len(caplog.records) == 1


def test_a_watch_that_hangs_does_not_go_on_reading_as_well(monkeypatch):
    monkeypatch.setattr(worker, "STUCK_AFTER", 0.05)
    watch, freed = Flaky(), threading.Event()
    watch.step = lambda: freed.wait(60) * 0.001
    running = Worker(watch)
    running.start()
    wait_for(lambda: [source.problem for source in running.status.sources] == ["it hangs, and reads nothing"])
    freed.set()
    wait_for(lambda: not running.status.sources)
    running.stop()
