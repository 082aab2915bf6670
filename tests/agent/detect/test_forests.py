import json
import shutil

import numpy as np
import pytest

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_agent.detect.detector import PacketWitness
from floodline_agent.detect.measure.features.change import CHANGE_FEATURES
from floodline_agent.detect.measure.features.names import FEATURES
from floodline_agent.detect.settings import PacketSettings
from floodline_common.errors import FloodlineError
from floodline_models.loader import SHIPPED


@pytest.mark.parametrize("name", FOREST_NAMES)
def test_onnx_gives_the_scores_that_scikit_learn_gave_at_export(name):
    recorded, forest = json.loads((SHIPPED / name / "parity.json").read_text()), Forest(name)
    features = np.zeros((len(recorded["inputs"]), len(FEATURES)), np.float32)
    features[:, forest.columns] = recorded["inputs"]
    assert np.ptp(recorded["scores"]) > 0.3
    assert forest.score(features) == pytest.approx(recorded["scores"], abs=1e-5)


def test_forest_a_reads_no_past_and_forest_b_little_else():
    a, b = (set(Forest(name).manifest.features) for name in FOREST_NAMES)
    assert a.isdisjoint(CHANGE_FEATURES) and len(b.intersection(CHANGE_FEATURES)) >= 3 and len(a & b) < len(a) / 4


@pytest.mark.parametrize(
    ("filename", "old", "new", "cause"),
    [
        ("model.onnx", b"score", b"scorn", "checksum"),
        ("manifest.json", b'"traffic_class"', b'"lane"', "lane; train it again with `floodline-train packets --out /"),
    ],
)
def test_a_forest_that_does_not_match_is_refused_by_name(tmp_path, filename, old, new, cause):
    path = shutil.copytree(SHIPPED / "forest_b", tmp_path / "forest_b") / filename
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(FloodlineError, match=f"forest_b.*{cause}"):
        PacketWitness(PacketSettings(), models=tmp_path)
