"""From a service's last days to its outlook for tomorrow."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from floodline_collector.forecast.days import History, day_text, history_before, lack_of_posts
from floodline_collector.forecast.inputs import encode
from floodline_collector.model.outlook import Day, Outlook, PassedModel, Trend, day_number
from floodline_models.loader import onnx_session

NO_MODEL = "no model has passed the gate"

_TREND_DAYS = 7
_TREND_MIN_POSTS = 10
# A change in the negative share counts when it is this large, and this many standard errors.
_TREND_MIN_CHANGE = 0.05
_TREND_MIN_ERRORS = 2.5


def make_outlook(service: str, days: dict[int, Day], model: PassedModel | None, now: float) -> Outlook:
    tomorrow = day_number(now) + 1
    history = history_before(days, tomorrow)
    outlook = Outlook(service=service, day=day_text(tomorrow), issued=now, trend=trend_of(history), reason=NO_MODEL)
    if model is None:
        return outlook
    if reason := _refusal(model, service) or lack_of_posts(history):
        return outlook.model_copy(update={"reason": reason})
    probability = float(probabilities(model.onnx, model.vocabulary, [history])[0])
    return outlook.model_copy(
        update={"reason": None, "probability": probability, "model": model.card.version, "skill": model.card.skill}
    )


def probabilities(onnx: bytes, vocabulary: Sequence[int], histories: Sequence[History]) -> NDArray[np.float64]:
    return np.asarray(onnx_session(onnx).run(None, encode(histories, vocabulary)._asdict())[0], np.float64)


def trend_of(history: History) -> Trend:
    recent, earlier = history[-_TREND_DAYS:], history[:-_TREND_DAYS]
    trend = Trend(
        direction="steady",
        posts=sum(day.posts for day in recent),
        negative=sum(day.negative for day in recent),
        earlier_posts=sum(day.posts for day in earlier),
        earlier_negative=sum(day.negative for day in earlier),
    )
    return trend.model_copy(update={"direction": _direction(trend)})


def _direction(trend: Trend) -> str:
    if not trend.posts:
        return "no data"
    if min(trend.posts, trend.earlier_posts) < _TREND_MIN_POSTS:
        return "too little history"
    change = trend.negative / trend.posts - trend.earlier_negative / trend.earlier_posts
    share = (trend.negative + trend.earlier_negative) / (trend.posts + trend.earlier_posts)
    error = math.sqrt(share * (1 - share) * (1 / trend.posts + 1 / trend.earlier_posts))
    if abs(change) < max(_TREND_MIN_CHANGE, _TREND_MIN_ERRORS * error):
        return "steady"
    return "rising" if change > 0 else "falling"


def _refusal(model: PassedModel, service: str) -> str | None:
    if hashlib.sha256(model.onnx).hexdigest() != model.card.checksum:
        return f"model {model.card.version} does not match its checksum: run floodline-train forecast again"
    if model.card.services is not None and service not in model.card.services:
        return "the model that passed the gate was not measured on this service"
    return None
