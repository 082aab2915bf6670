"""The collector's own probes, against a server on loopback that stands for another machine."""

import asyncio
import time
from contextlib import closing

from floodline_agent.probes import prober
from floodline_agent.probes.settings import ProbeSettings
from floodline_collector import jobs
from floodline_collector.runtime import probing
from floodline_collector.store import open_store
from support.servers import serving


def test_lasting_silence_of_every_probe_is_a_fault_that_pages(monkeypatch, tmp_path):
    monkeypatch.setattr(prober, "is_own", lambda _: False)
    monkeypatch.setattr(probing, "LASTS_AFTER", 0)
    monkeypatch.setattr(jobs, "_LASTING", 0)

    async def faults(store, url):
        own = probing.probe_jobs(store, [ProbeSettings(url=url, timeout=0.1)], jobs.Wakeup())
        async with asyncio.timeout(60), asyncio.TaskGroup() as group:
            tasks = [group.create_task(job.run()) for job in own]
            while not (found := [(job.vital, cause) for job in own if (cause := job.fault(time.monotonic()))]):
                await asyncio.sleep(0.1)
            for task in tasks:
                task.cancel()
        return found

    with serving(lambda _: [], udp=True) as port, closing(open_store(str(tmp_path / "store.db"))) as store:
        [(is_vital, cause)] = asyncio.run(faults(store, url := f"dns://127.0.0.1:{port}/shop.test"))
    assert is_vital and cause.endswith(f"{prober.BLIND} ({url})")
