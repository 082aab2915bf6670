import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.ensemble import RandomForestClassifier

from floodline_agent.requests.flood.features import Forest
from floodline_models.loader import onnx_session
from floodline_training.cli import main
from floodline_training.packets.export import forest_to_onnx
from support.access_logs import visits, write_log


def test_a_user_s_own_logs_give_a_forest_that_the_agent_loads(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    write_log(folder / "shop.log", visits(seconds=500))
    arguments = ["requests", "--logs", str(folder), "--out", str(tmp_path / "models"), "--scenes", "48"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert Forest(tmp_path / "models").version in result.output and Forest().version not in result.output


def test_the_exported_forest_scores_as_scikit_learn_does():
    features = np.random.default_rng(0).random((200, 4), np.float32)
    forest = RandomForestClassifier(5, random_state=0).fit(features[:100], features[:100, 0] > features[:100, 3])
    [scores] = onnx_session(forest_to_onnx(forest, "test").SerializeToString()).run(None, {"features": features})
    assert scores[:, 0] == pytest.approx(forest.predict_proba(features)[:, 1], abs=1e-6)
