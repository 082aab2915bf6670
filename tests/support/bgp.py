"""Real BGP speakers and a real router, on test hosts."""

import os
import re
import socket
import subprocess
from datetime import datetime

from support.needs import needs_programs
from support.waiting import wait_for

needs_bgp = needs_programs("gobgpd", "gobgp", "exabgp", "bird")

ROUTER, SPEAKER = "203.0.113.1", "203.0.113.10"
MARK = "(64512,7469)"
_LIFETIME = 7200


class Daemon:
    """It ends with its host."""

    # More lines for a speaker's config.
    more = ""

    def __init__(self, host, folder):
        self.host, self.folder = host, folder
        folder.mkdir(parents=True, exist_ok=True)
        self.command = self.prepare()
        self.start()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = self.host.start(*self.command, seconds=_LIFETIME, stdout=log, stderr=subprocess.STDOUT)

    def kill(self):
        self.process.kill()
        self.host.stop(self.process)

    def restart(self):
        self.kill()
        self.start()


class Bird(Daemon):
    """The router. It keeps what it is sent in its tables, and out of the kernel."""

    def __init__(self, host, folder, flowspec=True):
        self._channels = ["ipv4", "ipv6"] + ["flow4", "flow6"] * flowspec
        super().__init__(host, folder)

    def prepare(self):
        channels = " ".join(f"{channel} {{ import all; export none; }};" for channel in self._channels)
        (self.folder / "bird.conf").write_text(
            f"router id {ROUTER}; flow4 table rules4; flow6 table rules6; protocol device {{}}\n"
            "timeformat route iso long ms;\n"
            f"protocol bgp speaker {{ local {ROUTER} as 65001; neighbor {SPEAKER} as 65001;\n"
            f"connect delay time 1; connect retry time 1; error wait time 1, 1; {channels} }}\n"
        )
        return "bird", "-f", "-c", self.folder / "bird.conf", "-s", self.folder / "control"

    def ask(self, command):
        """Empty while it is not running."""
        with socket.socket(socket.AF_UNIX) as control:
            try:
                control.connect(str(self.folder / "control"))
                control.sendall(f"{command}\n".encode())
                with control.makefile() as answer:
                    lines = [answer.readline()]
                    while (line := answer.readline()) and not re.match(r"\d{4} ", line):
                        lines.append(re.sub(r"^(\d{4}-| )", "", line))
            except OSError:
                return ""
        return "".join(lines[1:])

    def wait_for_session(self):
        wait_for(lambda: "Established" in self.ask("show protocols speaker"), "the BGP session")

    def routes(self):
        """Each prefix or flow, with the lines of its attributes."""
        shown = self.ask("show route table all all")
        return dict(re.findall(r"^(flow[46] \{.*?\}|[\da-f.:]+/\d+) .*\n((?:\t.*\n)*)", shown, re.MULTILINE))

    def first_heard(self):
        """When it got the oldest route that it holds, by its own clock; None if it holds none."""
        times = re.findall(r"\[speaker (\d\S+ [\d:.]+)", self.ask("show route table all"))
        return min((datetime.fromisoformat(text).timestamp() for text in times), default=None)


class Gobgpd(Daemon):
    @property
    def settings(self):
        """A socket file can be reached from any namespace."""
        return {"gobgp": {"address": f"unix://{self.folder}/api"}}

    def prepare(self):
        families = ("ipv4-unicast", "ipv6-unicast", "ipv4-flowspec", "ipv6-flowspec")
        (self.folder / "gobgpd.toml").write_text(
            f'[global.config]\nas = 65001\nrouter-id = "{SPEAKER}"\n'
            f"{self.more}"
            f'[[neighbors]]\n[neighbors.config]\nneighbor-address = "{ROUTER}"\npeer-as = 65001\n'
            "[neighbors.timers.config]\nidle-hold-time-after-reset = 1\n"
            + "".join(f'[[neighbors.afi-safis]]\nconfig.afi-safi-name = "{family}"\n' for family in families)
        )
        hosts = f"unix://{self.folder}/api,127.0.0.1:50051"
        return "gobgpd", "-f", self.folder / "gobgpd.toml", "--api-hosts", hosts, "--pprof-disable"

    def start(self):
        (self.folder / "api").unlink(missing_ok=True)
        super().start()

    def add_by_hand(self, prefix):
        self.host.run("gobgp", "global", "rib", "add", prefix, "nexthop", "192.0.2.9")

    def remove_by_hand(self, prefix):
        self.host.run("gobgp", "global", "rib", "del", prefix)


class Exabgp(Daemon):
    @property
    def settings(self):
        return {"exabgp": {"pipe": f"{self.folder}/run/exabgp.in"}}

    def prepare(self):
        (self.folder / "run").mkdir()
        (self.folder / "exabgp.conf").write_text(
            f"neighbor {ROUTER} {{\nrouter-id {SPEAKER};\nlocal-address {SPEAKER};\nlocal-as 65001;\npeer-as 65001;\n"
            + self.more
            + "\nfamily {\nipv4 unicast;\nipv6 unicast;\nipv4 flow;\nipv6 flow;\n}\n}\n"
        )
        as_root = "env", "exabgp_daemon_user=root", "exabgp_daemon_drop=false"
        return *as_root, "exabgp", "--root", self.folder, self.folder / "exabgp.conf"

    def start(self):
        """Its unit makes the pipes anew each time."""
        for pipe in (self.folder / "run" / "exabgp.in", self.folder / "run" / "exabgp.out"):
            pipe.unlink(missing_ok=True)
            os.mkfifo(pipe)
        super().start()

    def add_by_hand(self, prefix):
        """It leaves the answer unread."""
        (self.folder / "run" / "exabgp.in").write_text(f"announce route {prefix} next-hop 192.0.2.9\n")

    def remove_by_hand(self, prefix):
        (self.folder / "run" / "exabgp.in").write_text(f"withdraw route {prefix} next-hop 192.0.2.9\n")


SPEAKERS = {"gobgp": Gobgpd, "exabgp": Exabgp}


def speaker_section(speaker, flowspec=True):
    """As TOML."""
    [(name, keys)] = speaker.settings.items()
    lines = (f'{key} = "{value}"\n' for key, value in keys.items())
    return f"[bans.{name}]\nflowspec = {str(flowspec).lower()}\n{''.join(lines)}"


def as_nftables(flow):
    """A FlowSpec rule as BIRD shows it, for a router whose data plane is nftables."""
    ip, terms = "ip" if flow.startswith("flow4") else "ip6", []
    for component in flow.partition("{")[2].rstrip("; }").split(";"):
        name, value = re.fullmatch(r" (next header|tcp flags|icmp type|\w+) (.+)", component).groups()
        if name == "tcp flags":
            terms += [f"tcp flags & {mask} == {bits}" for bits, mask in re.findall(r"(\w+)/(\w+)", value)]
        elif name == "length":
            # nftables gives an IPv6 packet's length without its header.
            sizes = re.sub(r"\d+", lambda size: str(int(size[0]) - 40 * (ip == "ip6")), value).replace("..", "-")
            terms.append(f"{ip} length {sizes}")
        else:
            words = {"dst": f"{ip} daddr", "src": f"{ip} saddr", "dport": "th dport", "sport": "th sport"}
            terms.append(f"{(words | {'proto': 'meta l4proto', 'next header': 'meta l4proto'})[name]} {value}")
    return " ".join([*terms, "counter drop"])
