"""A network with its calibration, as one ONNX file."""

import io
import warnings

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from floodline_collector.forecast.inputs import Inputs
from floodline_training.forecast.examples import labels_of, weights_of
from floodline_training.forecast.fitting import predict
from floodline_training.forecast.network import Network
from floodline_training.forecast.prepared import Prepared


class Calibrated(nn.Module):
    """Platt scaling. The network trained as if half of all days had an attack; the development days say how many do."""

    def __init__(self, network: Network, data: Prepared) -> None:
        super().__init__()
        self.network = network
        scores, examples = predict(network, data.development), data.split.development
        centre, spread = scores.mean(), max(scores.std(), 1e-3)
        line = LogisticRegression().fit(
            ((scores - centre) / spread)[:, None], labels_of(examples), weights_of(examples)
        )
        self.slope = float(line.coef_[0, 0] / spread)
        self.intercept = float(line.intercept_[0] - self.slope * centre)
        self.eval()

    def forward(self, posts: Tensor, days: Tensor, histories: Tensor) -> Tensor:
        return torch.sigmoid(self.slope * self.network(posts, days, histories) + self.intercept)


def to_onnx(model: Calibrated, example: Inputs) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracer warns of the history's fixed length and of the LSTMs' batch size; the parity test covers both.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            model,
            tuple(map(torch.from_numpy, example)),
            file,  # type: ignore[arg-type]
            input_names=list(Inputs._fields),
            output_names=["probability"],
            dynamic_axes={
                "posts": {0: "posts", 1: "words"},
                "days": {0: "days", 1: "posts_a_day"},
                "histories": {0: "histories"},
                "probability": {0: "histories"},
            },
            dynamo=False,
        )
    return file.getvalue()
