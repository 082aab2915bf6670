import numpy as np
import pytest

from floodline_agent.detect.decide.forests import Forest
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.features.names import FEATURES
from floodline_agent.detect.settings import PacketSettings
from floodline_agent.packets.columns import COLUMNS
from floodline_common.errors import FloodlineError
from floodline_common.inputs import no_progress
from floodline_training.lab.simulated.pcap import write_pcap
from floodline_training.lab.simulated.runs import write_runs
from floodline_training.lab.simulated.scenarios import View, simulate
from floodline_training.packets.captures import Capture, listed_captures, recorded_captures
from floodline_training.packets.corpus import split_captures
from floodline_training.packets.evaluation.rate_rule import DEFAULTS, Rates, best_tuning, peak_rates
from floodline_training.packets.evaluation.report import captures_report
from floodline_training.packets.evaluation.windows import Windows
from floodline_training.packets.training import Material, train_forests
from support.witness import attacks, hear, syn_flood

HEADER = "file\texpect\tlabel\ttarget\n"
LINE = "mine.pcap\tflood\tsyn-flood\t203.0.113.10\n"


@pytest.fixture
def own_captures(tmp_path):
    write_pcap(tmp_path / "mine.pcap", syn_flood(20_000, 1))
    (tmp_path / "manifest.tsv").write_text(HEADER + LINE)
    return tmp_path


def test_forests_are_trained_loaded_and_evaluated(own_captures, tmp_path, monkeypatch):
    for name, few in (("TREES", 6), ("_QUICK_TREES", 2)):
        monkeypatch.setattr(f"floodline_training.packets.fitting.{name}", few)
    material = Material(listed_captures(own_captures), seed=1, rounds=1, cache=tmp_path / "cache")
    ruled_out = attacks(hear(syn_flood(20_000, 1, spread=200)))["203.0.113.0/24"].features
    manifests = train_forests(material, tmp_path / "models", [ruled_out], [no_progress] * 2, print)
    assert len(FEATURES) >= 40 and all(len(manifest.parameters["selections"]) >= 3 for manifest in manifests)
    first, second = material.examples(0), material.examples(1)
    assert "mine" in first.source and not set(first.source) & set(second.source)
    assert manifests[0].parameters["examples"] > len(first)

    witness = PacketWitness(PacketSettings(), models=tmp_path / "models")
    assert list(witness.model_versions.values()) == [manifest.version for manifest in manifests]
    scores = Forest("forest_a", tmp_path / "models").score(second.features)
    assert Windows.of(second, scores).auc > 0.8

    sections = captures_report(material.captures, [], lambda: first, tmp_path / "models", no_progress)
    assert "| real, origin left out | 2 of 2 |" in sections["Captures"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + (HEADER + LINE).replace("\n", "\r\n"),
        (HEADER + LINE).replace("\t", ";"),
        '"file"\t"expect"\t"label"\t"target"\n"mine.pcap"\t"flood"\t"syn-flood"\t"203.0.113.10"\n',
        'My captures\n\nFile, Expect, Label, Target\n,,,\n"mine.pcap",Flood,SYN flood,203.0.113.10/32\n',
    ],
)
def test_a_manifest_is_read_as_people_save_it(own_captures, text):
    clean = listed_captures(own_captures)
    (own_captures / "manifest.tsv").write_text(text)
    assert listed_captures(own_captures) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header line"),
        (HEADER, "lists no capture"),
        (HEADER + LINE.replace("mine", "gone"), "line 2: gone.pcap is not in"),
        (HEADER + LINE.replace("\tflood", "\tmaybe"), "line 2: expect is 'maybe'"),
        (HEADER + LINE.replace("syn-flood", "bad"), "line 2: the label 'bad' is no vector"),
        (HEADER + LINE.replace("203.0.113.10", "web"), "line 2: 'web' does not appear to be"),
        (HEADER + "mine.pcap\tflood\n", "line 2 has no target"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(own_captures, text, cause):
    (own_captures / "manifest.tsv").write_text(text)
    with pytest.raises(FloodlineError, match=f"manifest.tsv: {cause}"):
        listed_captures(own_captures)


def test_a_flood_capture_with_no_packet_to_its_target_is_refused(own_captures):
    (own_captures / "manifest.tsv").write_text(HEADER + LINE.replace(".10", ".11"))
    with pytest.raises(FloodlineError, match=r"mine\.pcap: is listed as a flood on 203\.0\.113\.11"):
        listed_captures(own_captures)[0].read()


def test_a_capture_marked_evaluate_only_is_never_trained_on(own_captures):
    (own_captures / "manifest.tsv").write_text(
        HEADER.replace("\n", "\tnote\n") + LINE.replace("\n", "\tEvaluate only\n")
    )
    assert split_captures(listed_captures(own_captures)) == ([], [])


@pytest.mark.parametrize("name", ["several", "fragment-flood", "website", "icmp-flood", "ip-flood"])
@pytest.mark.parametrize("seed", [1, 4])
def test_a_simulated_capture_decodes_to_the_packets_that_were_written(tmp_path, name, seed):
    packets = simulate(name, seed, View(), 0.5).traffic.packets.take(slice(3000))
    write_pcap(tmp_path / "written.pcap", packets)
    decoded = Capture(tmp_path / "written.pcap", "", "", ()).read()
    assert len(packets) and decoded.time == pytest.approx(packets.time, abs=1e-6, rel=0)
    assert [name for name in COLUMNS if not np.array_equal(getattr(packets, name), getattr(decoded, name))] == ["time"]


def test_simulated_runs_are_read_as_recordings_and_say_that_they_are_simulated(tmp_path):
    list(write_runs(tmp_path, 1, ["syn-flood", "calls"]))
    found = {capture.name: capture.vectors for capture in recorded_captures(tmp_path)}
    assert found == {"simulated-calls": (), "simulated-syn-flood": ("syn-flood",)}


def test_f1_is_weighted_to_the_prevalence():
    windows = Windows(np.array([0.9, 0.9, 0.9, 0.1] + [0.9] + [0.1] * 99), np.arange(104) < 4)
    assert windows.confusion(0.5) == (3, 1, 1, 99)
    precision = 0.02 * 0.75 / (0.02 * 0.75 + 0.98 * 0.01)
    assert windows.f1(0.5, 0.02) == pytest.approx(2 * precision * 0.75 / (precision + 0.75))


def test_the_rate_rule_averages_each_address_over_five_seconds():
    assert peak_rates(syn_flood(30_000, 2)).packets_per_second == pytest.approx(12_000, rel=0.02)
    assert not peak_rates(syn_flood(30_000, 5, spread=200)).passes(DEFAULTS)
    floods, honest = [Rates(6000, 2), Rates(900, 400)], [Rates(4000, 50)]
    best = best_tuning(floods, honest)
    assert all(peak.passes(best) for peak in floods) and not honest[0].passes(best)
