"""The paper's own experiments, on the two labelled outage days."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_curve
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from floodline_collector.model.post import Post
from floodline_collector.social.detect.history import Kind
from floodline_collector.social.topics.lda import ALPHA, fit_topics
from floodline_collector.social.topics.ranking import day_and_week, rank
from floodline_collector.social.topics.words import own_words, topic_words
from floodline_common.times import parse_time
from floodline_training.posts.evaluation.filters import Scorer
from floodline_training.posts.evaluation.report import Filters, precision_and_recall
from floodline_training.posts.labels import read_stream, stream_labels
from floodline_training.tables import table

_DAYS = {"m1": "2019-05-22", "telegram": "2022-01-17"}
_TOPS = (10, 20, 40, 80, 160)
_ALPHAS = range(5, 15)
_PAPER_TOP = 40


@dataclass(frozen=True)
class _Day:
    name: str
    posts: list[Post]
    week: list[Post]
    # Of the posts with a clear label.
    is_report: dict[Post, bool]
    passes_tree: dict[Post, bool]

    def ranked(self, week: Sequence[Post], alpha: float = ALPHA) -> dict[Post, float]:
        ranking = rank(self.posts, week, own_words(_DAYS), alpha)
        return {post: score for post, score in ranking.posts if post in self.is_report}

    def at_top(self, ranked: Mapping[Post, float], top: int, with_tree: bool) -> str:
        chosen = [place < top and (self.passes_tree[post] or not with_tree) for place, post in enumerate(ranked)]
        return precision_and_recall(chosen, [self.is_report[post] for post in ranked])

    def average_precision(self, scores: Mapping[Post, float]) -> str:
        return f"{average_precision_score([self.is_report[post] for post in scores], list(scores.values())):.2f}"


def _load(data: Path, name: str, tree: Scorer) -> _Day:
    posts, week = day_and_week(read_stream(data, name), parse_time(_DAYS[name], 0))
    labels = stream_labels(name)
    clear = [post for post in posts if labels.get(post.id, Kind.UNCLEAR) != Kind.UNCLEAR]
    passes = {post: share > 0.5 for post, share in zip(clear, tree([post.text for post in clear]), strict=True)}
    return _Day(name, posts, week, {post: labels[post.id] >= Kind.TROUBLE for post in clear}, passes)


def paper_experiments(data: Path, trees: Mapping[str, Scorer], filters: Filters, plots: Path) -> dict[str, str]:
    days = [_load(data, name, trees[name]) for name in _DAYS]
    by_alpha = [{alpha: day.ranked(day.week, alpha) for alpha in _ALPHAS} for day in days]
    usual = [rankings[int(ALPHA)] for rankings in by_alpha]
    _plot_trade_off(days, usual, filters, plots / "posts-error-trade-off.png")
    columns = [f"{day.name}{suffix}" for day in days for suffix in ("", ", with the tree")]

    def cells(rankings: Sequence[Mapping[Post, float]], top: int) -> list[str]:
        return [day.at_top(one, top, tree) for day, one in zip(days, rankings, strict=True) for tree in (False, True)]

    borrowed = [day.ranked(other.week) for day, other in zip(days, reversed(days), strict=True)]
    return {
        "Precision / recall by x": table(["x", *columns], [[top, *cells(usual, top)] for top in _TOPS]),
        f"By alpha, at x = {_PAPER_TOP}": table(
            ["alpha", *columns], [[alpha, *cells([one[alpha] for one in by_alpha], _PAPER_TOP)] for alpha in _ALPHAS]
        ),
        "Baselines and transfer": table(
            ["", *_DAYS],
            [
                ["posts in the day, and in the week", *(f"{len(day.posts)}, {len(day.week)}" for day in days)],
                ["share of reports, which is chance", *(f"{np.mean([*day.is_report.values()]):.2f}" for day in days)],
                ["average precision of the score", *map(_Day.average_precision, days, usual)],
                ["the same, against the other service's week", *map(_Day.average_precision, days, borrowed)],
                [f"precision / recall at x = {_PAPER_TOP} against that week", *cells(borrowed, _PAPER_TOP)[::2]],
                ["supervised topics, 10 folds: precision / recall", *map(_supervised, days)],
            ],
        ),
    }


def _supervised(day: _Day) -> str:
    """In place of supervised LDA, which gensim lacks: a logistic regression on each post's LDA topics."""
    documents = [topic_words(post.text, own_words(_DAYS)) for post in day.is_report]
    truth = list(day.is_report.values())
    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    chosen = cross_val_predict(LogisticRegression(C=10), fit_topics(documents, passes=10).mixtures, truth, cv=folds)
    return precision_and_recall(chosen.tolist(), truth)


def _plot_trade_off(
    days: Sequence[_Day], rankings: Sequence[Mapping[Post, float]], filters: Filters, path: Path
) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    for number, (day, ranked) in enumerate(zip(days, rankings, strict=True), 1):
        axes = figure.add_subplot(1, len(days), number)
        truth = [day.is_report[post] for post in ranked]
        curves = {
            ("novelty score", ":"): list(ranked.values()),
            ("novelty score, then the tree", "--"): [score * day.passes_tree[post] for post, score in ranked.items()],
            ("Floodline's filter", "-"): filters.new_to(day.name).scores([post.text for post in ranked])[:, 0].tolist(),
        }
        for (label, style), scores in curves.items():
            false_alarms, hits, _ = roc_curve(truth, scores)
            axes.plot(100 * false_alarms, 100 * (1 - hits), style, label=label)
        axes.set(title=f"{day.name}, {_DAYS[day.name]}", xlabel="other posts taken (%)", ylabel="reports missed (%)")
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
