"""Judges an exported log classifier on what it was never shown, beside two simple rivals."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from floodline_agent.logs.classifier import LogClassifier
from floodline_agent.logs.formats import parse_line
from floodline_common.errors import FloodlineError
from floodline_training.logs.corpus import Corpus, Example, fold_of, log_examples, training_corpus, whole_logs
from floodline_training.logs.keywords import KEYWORDS

Judge = Callable[[Sequence[Example]], list[bool]]


@dataclass(frozen=True)
class Result:
    name: str
    precision: float
    recall: float
    f1: float
    # The middle 95% of F1 when the kinds are drawn again, with replacement.
    f1_interval: tuple[float, float]
    mistakes: list[Example]
    flagged: list[Example]


@dataclass(frozen=True)
class Evaluation:
    lines: list[Example]
    ordinary_lines: int
    results: list[Result]


def evaluate(data: Path, models: Path | None, fold: int) -> Evaluation:
    classifier = LogClassifier(models)
    left_out = classifier.manifest.parameters["left_out_folds"]
    if fold not in left_out:
        raise FloodlineError(f"this model was trained on fold {fold} of the posted lines, so that cannot judge it")
    corpus = training_corpus(data, left_out)
    lines = [example for example in corpus.held_out.examples if fold_of(example.kind) == fold]
    ordinary = [example for example in log_examples(whole_logs(data, held_out=True)) if not example.symptom]

    def distilbert(examples: Sequence[Example]) -> list[bool]:
        records = (parse_line(example.line) for example in examples)
        return [classifier.classify(record.program, record.message).symptom for record in records]

    def keywords(examples: Sequence[Example]) -> list[bool]:
        return [bool(KEYWORDS.search(parse_line(example.line).message)) for example in examples]

    judges = {"DistilBERT, int8": distilbert, "character TF-IDF": _tf_idf(corpus), "keyword pattern": keywords}
    return Evaluation(lines, len(ordinary), [_result(name, judge, lines, ordinary) for name, judge in judges.items()])


def _tf_idf(corpus: Corpus) -> Judge:
    """Logistic regression on the same templates that DistilBERT learns from."""
    examples = corpus.labelled + corpus.everyday
    model = make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True),
        LogisticRegression(C=10, class_weight="balanced", max_iter=1000),
    )
    model.fit([example.template for example in examples], [example.symptom for example in examples])
    return lambda judged: [bool(label) for label in model.predict([example.template for example in judged])]


def _result(name: str, judge: Judge, lines: list[Example], ordinary: list[Example]) -> Result:
    outcomes = list(zip(lines, judge(lines), strict=True))
    kinds = sorted({example.kind for example in lines})
    by_kind = [[outcome for outcome in outcomes if outcome[0].kind == kind] for kind in kinds]
    chance = random.Random(0)
    redrawn = sorted(
        _scores([outcome for kind in chance.choices(by_kind, k=len(kinds)) for outcome in kind])[2] for _ in range(1000)
    )
    mistakes = [example for example, called in outcomes if called != example.symptom]
    flagged = [example for example, called in zip(ordinary, judge(ordinary), strict=True) if called]
    return Result(name, *_scores(outcomes), (redrawn[25], redrawn[974]), mistakes, flagged)


def _scores(outcomes: Sequence[tuple[Example, bool]]) -> tuple[float, float, float]:
    found = sum(example.symptom and called for example, called in outcomes)
    called_symptoms = sum(called for _, called in outcomes)
    symptoms = sum(example.symptom for example, _ in outcomes)
    return found / max(called_symptoms, 1), found / max(symptoms, 1), 2 * found / max(called_symptoms + symptoms, 1)


def as_markdown(evaluation: Evaluation) -> str:
    kinds = len({example.kind for example in evaluation.lines})
    rows = [
        f"{len(evaluation.lines)} lines of {kinds} kinds, and {evaluation.ordinary_lines:,} lines of whole logs.",
        "",
        "| classifier | precision | recall | F1 (95% interval) | ordinary lines called symptoms |",
        "| --- | --- | --- | --- | --- |",
    ]
    for result in evaluation.results:
        low, high = result.f1_interval
        rows.append(
            f"| {result.name} | {result.precision:.3f} | {result.recall:.3f} | {result.f1:.3f} ({low:.2f}–{high:.2f}) "
            f"| {len(result.flagged)} ({1000 * len(result.flagged) / evaluation.ordinary_lines:.2f} in 1,000) |"
        )
    return "\n".join(rows)
