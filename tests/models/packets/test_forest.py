import numpy as np
import pytest

from floodline_agent.detect.decide.forests import Forest
from floodline_agent.detect.measure.features.names import COLUMN, FEATURES
from floodline_agent.detect.measure.traffic_class import TrafficClass
from floodline_training.lab.simulated.scenarios import View, simulate
from floodline_training.packets.examples import Examples, examples_of
from floodline_training.packets.export import export_forest
from floodline_training.packets.faster import made_heavy
from floodline_training.packets.fitting import Recipe

RECIPE = Recipe(list(FEATURES[:3]), {"max_features": 1.0}, 0.5, {})


def examples_with(is_flood):
    rng = np.random.default_rng(0)
    features = rng.random((3000, len(FEATURES)), np.float32)
    features[:, 0] = rng.integers(0, TrafficClass.UNJUDGED, len(features))
    names = np.full(len(features), "")
    return Examples(features, is_flood(features[:, 0], features[:, 1]), names, names, names, np.zeros(len(features)))


def test_the_exported_file_gives_scikit_learns_scores(tmp_path):
    examples = examples_with(lambda traffic_class, rate: (rate > 0.5) == (traffic_class % 2 == 0))
    forest = RECIPE.fit(examples, 0)
    export_forest(forest, RECIPE, examples, tmp_path / "forest_a", {})
    scores = Forest("forest_a", tmp_path).score(examples.features)
    assert scores == pytest.approx(forest.predict_proba(examples.features[:, :3])[:, 1], abs=1e-5)
    assert ((scores > 0.5) == examples.is_flood).mean() > 0.99


def test_a_class_that_was_never_seen_learns_from_the_others():
    examples = examples_with(lambda traffic_class, rate: rate > 0.5)
    is_syn = examples.features[:, 0] == TrafficClass.SYN
    forest = RECIPE.fit(examples.take(~is_syn), 0)
    assert (forest.predict(examples.features[is_syn, :3]) == examples.is_flood[is_syn]).mean() > 0.95


@pytest.mark.parametrize(("scene", "is_unwanted"), [("syslog", True), ("upload", False), ("dns-server", False)])
def test_only_what_nobody_wants_is_made_a_heavy_flood(scene, is_unwanted):
    packets = simulate(scene, 3, View(), 3, past=3).traffic.packets
    heavy = made_heavy(examples_of(packets, lambda *_: False, scene, "simulated", scene), 0)
    assert bool(len(heavy)) == is_unwanted
    assert heavy.is_flood.all() and (2 ** heavy.features[:, COLUMN["packet_rate"]] >= 39_999).all()
