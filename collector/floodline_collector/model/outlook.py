"""What is kept of forecasting: a model that passed the gate, and each day's outlook."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from floodline_common.times import DAY

Words = tuple[int, ...]


class Skill(BaseModel, frozen=True):
    """Measured on days that the model was neither trained nor calibrated on."""

    first_day: str
    last_day: str
    days: int
    attacks: int
    # The share of those days with an attack, which is also the area that guessing gets.
    usual_probability: float
    # The area under the precision-recall curve, its 95% interval, and each control's area.
    area: float
    area_interval: tuple[float, float]
    controls: dict[str, float]
    # The sum of the probabilities, to set against `attacks`.
    expected_attacks: float
    # The share of squared error saved over always saying `usual_probability`.
    brier_skill: float


class ModelCard(BaseModel, frozen=True):
    # The SHA-256 of the ONNX file.
    checksum: str
    stream: str
    # The services on which it was measured; None if it was measured on services that it had never seen.
    services: tuple[str, ...] | None
    skill: Skill

    @property
    def version(self) -> str:
        return self.checksum[:12]


class PassedModel(BaseModel, frozen=True):
    card: ModelCard
    vocabulary: tuple[int, ...]
    # Gives calibrated probabilities.
    onnx: bytes


class Trend(BaseModel, frozen=True):
    """The last 7 whole days, against the 23 before them."""

    direction: Literal["rising", "steady", "falling", "no data", "too little history"]
    posts: int
    negative: int
    earlier_posts: int
    earlier_negative: int


class Outlook(BaseModel, frozen=True):
    service: str
    # The UTC date that it is about.
    day: str
    issued: float
    trend: Trend
    # Either a probability, with the model and its skill, or the reason why there is none.
    probability: float | None = None
    model: str | None = None
    skill: Skill | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Day:
    """It outlives the posts, so it holds no author, link or text: only counts, and codes for a sample's words."""

    posts: int = 0
    negative: int = 0
    sample: tuple[Words, ...] = ()


def day_number(time: float) -> int:
    return int(time // DAY)
