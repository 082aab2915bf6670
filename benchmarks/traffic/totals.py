"""Holds a router's traffic history against its interface's counters: from its packets, and from sampled flows.

For a minute, a download, an IPv6 upload, small datagrams and a SYN flood cross a router between two test hosts.
Run it as root.
"""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rig import counted_link, transfer
from floodline_training.lab.namespaces import SERVER
from floodline_training.lab.sources import FORGER, forge_sources

SECONDS, SAMPLING = 60, 50
FLOWS = '[flows]\nlisten = "127.0.0.1:2055"\nexporters = "127.0.0.1"'
EXPORTER = (
    f"softflowd -d -N -6 -i wan -v 9 -s {SAMPLING} -c none -n 127.0.0.1:2055 -t maxlife=5 -t expint=1 -B 16000000"
)


def main() -> None:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with TemporaryDirectory() as folder, counted_link(Path(folder), FLOWS) as (network, result):
        exporter = network.router.start(*EXPORTER.split(), seconds=300, **quiet)
        forge_sources(network.client)
        flood = "hping3", "-q", "-n", "-S", "-a", FORGER, "-p", 80, "-i", "u100", "-c", 100_000, SERVER[4]
        for sender in (
            transfer(network, 5201, "-b", "48M", "-t", SECONDS),
            transfer(network, 5202, "-R", "-b", "30M", "-t", SECONDS, version=6),
            transfer(network, 5203, "-u", "-l", 160, "-b", "1M", "-t", SECONDS),
            network.client.start(*flood, seconds=SECONDS, **quiet),
        ):
            sender.wait()
        network.router.stop(exporter)
        # The last flows are played at their own pace.
        time.sleep(25)
    for name, count in result["counters"].items():
        errors = (f"{link} {found[name] / count - 1:+.2%}" for link, found in result["history"].items())
        print(f"{name:<12} {count:>13,}  ", *errors, sep="  ")


if __name__ == "__main__":
    main()
