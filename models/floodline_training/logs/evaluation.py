"""Judges an exported log classifier on what it was never shown, beside two simple rivals."""

import random
from collections.abc import Callable, Sequence
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from floodline_agent.logs.parse.formats import parse_line
from floodline_agent.logs.symptoms.classifier import LogClassifier
from floodline_training.logs.corpus import Corpus, Example, Wordings, log_examples, training_corpus, whole_logs
from floodline_training.logs.keywords import KEYWORDS
from floodline_training.tables import table

Judge = Callable[[Sequence[Example]], list[bool]]


def evaluate(data: Path, classifier: LogClassifier, other_lines: Sequence[Example] = ()) -> str:
    """As Markdown."""
    corpus = training_corpus(data, classifier.manifest.parameters["left_out_folds"])

    def distilbert(examples: Sequence[Example]) -> list[bool]:
        records = (parse_line(example.line) for example in examples)
        return [classifier.classify(record.program, record.message).symptom for record in records]

    def keywords(examples: Sequence[Example]) -> list[bool]:
        return [bool(KEYWORDS.search(parse_line(example.line).message)) for example in examples]

    judges = {"DistilBERT, int8": distilbert, "character TF-IDF": _tf_idf(corpus), "keyword pattern": keywords}
    trained = Wordings(corpus.labelled + corpus.everyday)
    sets = {
        "kinds left out": corpus.held_out.examples,
        "other lines, all": other_lines,
        "other lines, unlike any in training": [example for example in other_lines if example not in trained],
    }
    by_kind = [
        [f"{title} ({len(lines)})", name, *_figures(lines, judge(lines))]
        for title, lines in sets.items()
        for name, judge in judges.items()
        if lines
    ]
    ordinary = [example for example in log_examples(whole_logs(data, held_out=True)) if not example.symptom]
    flagged = {name: sum(judge(ordinary)) for name, judge in judges.items()}
    by_log = [[name, count, f"{1000 * count / max(len(ordinary), 1):.2f}"] for name, count in flagged.items()]
    tables = [table(["lines", "classifier", "precision", "recall", "F1", "95% interval"], by_kind)] if by_kind else []
    tables.append(table(["classifier", f"symptoms called in {len(ordinary):,} ordinary lines", "in 1,000"], by_log))
    return "\n\n".join(tables)


def _tf_idf(corpus: Corpus) -> Judge:
    """Logistic regression on the same templates that DistilBERT learns from."""
    examples = corpus.labelled + corpus.everyday
    model = make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True),
        LogisticRegression(C=10, class_weight="balanced", max_iter=1000),
    )
    model.fit([example.template for example in examples], [example.symptom for example in examples])
    return lambda judged: [bool(label) for label in model.predict([example.template for example in judged])]


def _figures(lines: Sequence[Example], called: Sequence[bool]) -> list[str]:
    """Precision, recall, F1, and the middle 95% of F1 when the kinds are drawn again, with replacement."""
    outcomes = list(zip(lines, called, strict=True))
    kinds = sorted({example.kind for example in lines})
    by_kind = [[outcome for outcome in outcomes if outcome[0].kind == kind] for kind in kinds]
    chance = random.Random(0)
    redrawn = sorted(
        _scores([outcome for kind in chance.choices(by_kind, k=len(kinds)) for outcome in kind])[2] for _ in range(1000)
    )
    return [*(f"{score:.3f}" for score in _scores(outcomes)), f"{redrawn[25]:.2f}–{redrawn[974]:.2f}"]


def _scores(outcomes: Sequence[tuple[Example, bool]]) -> tuple[float, float, float]:
    found = sum(example.symptom and called for example, called in outcomes)
    called_symptoms = sum(called for _, called in outcomes)
    symptoms = sum(example.symptom for example, _ in outcomes)
    return found / max(called_symptoms, 1), found / max(symptoms, 1), 2 * found / max(called_symptoms + symptoms, 1)
