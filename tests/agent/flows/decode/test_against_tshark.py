"""Every public export, decoded by Floodline and by tshark."""

import re
import subprocess
from collections import defaultdict
from xml.etree import ElementTree

from floodline_agent.flows.settings import FlowSettings
from floodline_agent.flows.sources.captures import read_datagrams
from floodline_agent.flows.sources.files import read_flows
from floodline_common.inputs import InputTally
from support.flows import NOW, write_exports
from support.needs import needs_programs

# A record may state its counts in several ways. The first kind that it has is the one.
PACKETS = (("packets",), ("initiator_packets", "responder_packets"), ("permanent_packets",), ("post_packets",))
OCTETS = (
    *[tuple(name.replace("packets", "octets") for name in kind) for kind in PACKETS],
    ("layer2_octet_delta_count",),
    ("data_link_frame_size",),
)


def families(folder):
    """Each data file with its template files."""
    groups = defaultdict(list)
    for path in sorted([*folder.glob("*.pcap"), *folder.glob("*/*.dat")]):
        alone = "sflow" in path.name or "+" in path.name
        groups[
            path.stem if alone else re.sub(r"[-_](templates?|options|data\b|data\d|tpl|opttpl).*", "", path.stem)
        ].append(path)
    return groups


def payloads(path):
    if path.suffix == ".pcap":
        return [payload for _, _, payload in read_datagrams(InputTally(path, "flows"))]
    rest, messages = path.read_bytes(), []
    # tshark reads one message from a datagram, and two of these files hold several.
    while rest:
        stated = int.from_bytes(rest[2:4])
        length = {5: 24 + 48 * stated, 10: stated}.get(rest[1], len(rest))
        messages.append(rest[:length])
        rest = rest[length:]
    return messages


def values(node, name):
    return [int(field.get("show")) for field in node.iter("field") if field.get("name") == name]


def first_kind(record, kinds):
    found = ([value for name in kind for value in values(record, f"cflow.{name}")] for kind in kinds)
    return sum(next(filter(None, found), []))


def tshark_records(packet, options):
    """The packets and bytes of each flow record or sample. Adds the ids of options templates to `options`."""
    for layer in packet.findall("proto[@name='sflow']"):
        for sample in layer.findall("field"):
            if re.match("(Expanded f|F)low sample", sample.get("show", "")):
                yield 1, values(sample, "sflow_245.header.frame_length")[0]
    for layer in packet.findall("proto[@name='cflow']"):
        for part in layer.findall("field"):
            set_id = values(part, "cflow.flowset_id")[:1]
            if set_id in ([1], [3]):
                options.update(values(part, "cflow.template_id"))
            flows = [field for field in part.findall("field") if re.match(r"Flow \d+", field.get("show", ""))]
            for record in [part] if part.get("show", "").startswith("pdu ") else flows:
                if not options.intersection(set_id):
                    section = record.find(".//field[@name='cflow.data_link_frame_section']")
                    yield 1 if section is not None else first_kind(record, PACKETS), first_kind(record, OCTETS)


@needs_programs("tshark")
def test_records_packets_and_bytes_agree(shared_data, tmp_path):
    groups = families(shared_data / "flows")
    # Each family goes to tshark twice, so that it knows every template the second time.
    plan = [
        (f"10.0.0.{number}", path if counted else None, payload)
        for number, paths in enumerate(groups.values())
        for counted in (False, True)
        for path in paths
        for payload in payloads(path)
    ]
    theirs, options = defaultdict(lambda: [0, 0, 0]), defaultdict(set)
    for protocol, port in (("cflow", 2055), ("sflow", 6343)):
        own = [item for item in plan if (item[2][:2] == b"\0\0") == (protocol == "sflow")]
        capture = write_exports(tmp_path / "all.pcap", [(NOW, sender, payload) for sender, _, payload in own], port)
        command = ["tshark", "-r", capture, "-o", "cflow.max_template_fields:0"]
        packets = ElementTree.fromstring(subprocess.run([*command, "-T", "pdml"], capture_output=True).stdout)
        for (sender, path, _), packet in zip(own, packets, strict=True):
            for record in tshark_records(packet, options[sender]):
                theirs[path] = [total + value for total, value in zip(theirs[path], (1, *record), strict=True)]

    ours = {}
    for paths in groups.values():
        tallies = [InputTally(path, "flows") for path in paths]
        list(read_flows(tallies, FlowSettings()))
        ours |= {tally.path: [tally.records, tally.totals["packets"], tally.totals["bytes"]] for tally in tallies}
    # tshark stops in this file's first record, at a field that the maker uses in its own way.
    assert ours.pop(shared_data / "flows/logstash/netflow9_test_h3c_data3281.dat")[0] == 16
    assert {path.name: (counts, theirs[path]) for path, counts in ours.items() if counts != theirs[path]} == {}
    assert sum(counts[0] for counts in ours.values()) > 600
