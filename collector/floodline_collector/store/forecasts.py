"""Outlooks, the digests of days that they are made from, and the model that passed the gate."""

import json

from floodline_collector.model.outlook import Day, ModelCard, Outlook, PassedModel, day_number
from floodline_collector.store.backends.database import Area, Table
from floodline_common.times import DAY

TABLES: tuple[Table, ...] = (
    Table(
        "forecast_days",
        {"service": str, "day": int, "posts": int, "negative": int, "sample": str, "kept": float},
        key=("service", "day"),
    ),
    Table("forecast_outlooks", {"service": str, "day": int, "outlook": str}, key=("service", "day")),
    Table("forecast_models", {"format": int, "card": str, "vocabulary": str, "onnx": bytes}, key=("format",)),
)

# Changes with the network's inputs, so that a model from another release is not run on them.
_MODEL_FORMAT = 1
# Attacks are rare: it takes years to gather enough to train on.
KEEP_DAYS = 5 * 365


class Forecasts(Area):
    def add(self, outlook: Outlook) -> None:
        """Replaces an earlier outlook for the same day. That day is still to come, so no past forecast changes."""
        key = {"service": outlook.service, "day": day_number(outlook.issued) + 1}
        self._upsert("forecast_outlooks", key, outlook=outlook.model_dump_json())

    def between(self, service: str, start: float, end: float) -> list[Outlook]:
        """The outlooks for the days that the span touches, oldest first."""
        rows = self._database.query(
            "SELECT outlook FROM forecast_outlooks WHERE service = ? AND day >= ? AND day <= ? ORDER BY day",
            (service, day_number(start), day_number(end)),
        )
        return [Outlook.model_validate_json(outlook) for (outlook,) in rows]

    def services(self) -> list[str]:
        """Every service with posts, now or in the past, or with an outlook."""
        rows = self._database.query(
            "SELECT service FROM forecast_outlooks UNION SELECT service FROM forecast_days"
            " UNION SELECT service FROM posts ORDER BY service"
        )
        return [service for (service,) in rows]

    def count_public_posts(self, service: str, day: int) -> int:
        count: int = self._database.query(
            "SELECT count(*) FROM posts WHERE service = ? AND posted >= ? AND posted < ? AND by_company = 0",
            (service, float(day * DAY), float((day + 1) * DAY)),
        )[0][0]
        return count

    def keep_day(self, service: str, number: int, day: Day, now: float) -> None:
        self._database.execute(
            "INSERT INTO forecast_days (service, day, posts, negative, sample, kept) VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (service, day) DO UPDATE"
            " SET posts = excluded.posts, negative = excluded.negative, sample = excluded.sample",
            (service, number, day.posts, day.negative, json.dumps(day.sample, separators=(",", ":")), now),
        )

    def days(self, service: str, first: int, stop: int) -> dict[int, Day]:
        rows = self._database.query(
            "SELECT day, posts, negative, sample FROM forecast_days WHERE service = ? AND day >= ? AND day < ?",
            (service, first, stop),
        )
        return {day: Day(posts, negative, tuple(map(tuple, json.loads(text)))) for day, posts, negative, text in rows}

    def counts(self, service: str, first: int, stop: int) -> dict[int, tuple[int, int]]:
        """Each kept day's posts, and how many of them were negative."""
        rows = self._database.query(
            "SELECT day, posts, negative FROM forecast_days WHERE service = ? AND day >= ? AND day < ?",
            (service, first, stop),
        )
        return {day: (posts, negative) for day, posts, negative in rows}

    def model(self) -> PassedModel | None:
        rows = self._database.query(
            "SELECT card, vocabulary, onnx FROM forecast_models WHERE format = ?", (_MODEL_FORMAT,)
        )
        if not rows:
            return None
        card, vocabulary, onnx = rows[0]
        return PassedModel(card=ModelCard.model_validate_json(card), vocabulary=json.loads(vocabulary), onnx=onnx)

    def set_model(self, model: PassedModel | None) -> None:
        with self._database.transaction():
            self._database.execute("DELETE FROM forecast_models")
            if model is not None:
                card, vocabulary = model.card.model_dump_json(), json.dumps(model.vocabulary)
                self._insert("forecast_models", format=_MODEL_FORMAT, card=card, vocabulary=vocabulary, onnx=model.onnx)

    def expire(self, now: float) -> None:
        self._database.execute("DELETE FROM forecast_days WHERE kept < ?", (now - KEEP_DAYS * DAY,))
        self._database.execute("DELETE FROM forecast_outlooks WHERE day < ?", (day_number(now) - KEEP_DAYS,))
