"""The packet witness's tables, as Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from floodline_agent.detect.decide.forests import FOREST_NAMES, Forest
from floodline_common.inputs import Progress
from floodline_training.packets.captures import Capture
from floodline_training.packets.evaluation import experiments, rate_rule
from floodline_training.packets.evaluation.experiments import BRIEF, EVERY_PACKET, Results
from floodline_training.packets.evaluation.plots import plot_delays, plot_scores
from floodline_training.packets.evaluation.trials import Trial
from floodline_training.packets.evaluation.windows import PREVALENCES
from floodline_training.packets.examples import Examples
from floodline_training.tables import table

_REAL, _REAL_SEEN, _RECORDED = "real, origin left out", "real, as trained", "lab, real programs"


def captures_report(
    public: Sequence[Capture],
    recordings: Sequence[Capture],
    training: Callable[[], Examples],
    models: Path | None,
    progress: Progress,
) -> dict[str, str]:
    """Sections by title."""
    sets: dict[str, Results] = {}
    if public:
        sets[_REAL] = experiments.without_each_origin(public, training(), models, progress)
        sets[_REAL_SEEN] = experiments.try_captures(public, models, Results())
    if recordings:
        sets[_RECORDED] = experiments.try_captures(recordings, models, Results())
    return {
        "Captures": _incidents(sets),
        **({"Real floods, origin left out": _floods(sets[_REAL].trials)} if public else {}),
        "Mistakes in captures": _mistakes(sets),
        "Captures beside FastNetMon's rule": _rate_rule({name: sets[name] for name in sets if name != _REAL_SEEN}),
    }


def scenarios_report(
    first_seed: int, rounds: int, models: Path | None, plots: Path, progress: Progress
) -> dict[str, str]:
    sets = experiments.new_scenarios(first_seed, rounds, models, progress)
    threshold = Forest(FOREST_NAMES[0], models).manifest.threshold
    shown = [name for name in sets if name.endswith(("1:1", "packets 1:1000"))]
    plot_scores({name: sets[name].windows for name in shown}, threshold, plots / "packets-scores.png")
    plot_delays({name: _delays(sets[name].trials) for name in shown}, plots / "packets-delays.png")
    return {
        "Simulated scenarios": _incidents(sets),
        "Simulated windows": _windows({name: sets[name] for name in sets if name != BRIEF}, threshold),
        "Mistakes in simulated scenarios": _mistakes(sets),
        "Simulated scenarios beside FastNetMon's rule": _rate_rule({EVERY_PACKET: sets[EVERY_PACKET]}),
    }


def _found(trials: Sequence[Trial]) -> str:
    floods = [trial for trial in trials if trial.vectors]
    return f"{sum(trial.found for trial in floods)} of {len(floods)}"


def _delays(trials: Sequence[Trial]) -> list[float]:
    return [trial.delay for trial in trials if trial.vectors and trial.found]


def _incidents(sets: Mapping[str, Results]) -> str:
    rows = []
    for name, results in sets.items():
        trials = results.trials
        honest = [trial for trial in trials if not trial.vectors]
        delays = _delays(trials) or [np.nan]
        rows.append(
            (
                name,
                _found(trials),
                sum(not trial.found and trial.target in trial.accused_by_b for trial in trials if trial.vectors),
                sum(trial.is_right for trial in trials if trial.vectors),
                f"{np.median(delays):.2f} / {np.quantile(delays, 0.9):.1f}",
                f"{sum(trial.false_incidents for trial in honest)} in {len(honest)}",
                f"{sum(trial.seconds for trial in honest) / 3600:.2f}",
                sum(bool(trial.accused_by_b) for trial in honest),
            )
        )
    header = (
        "data",
        "floods found",
        "more by B alone",
        "target alone, right vector",
        "seconds to detect, median / 90%",
    )
    return table((*header, "false incidents in honest runs", "their hours", "honest runs that B suspects"), rows)


def _floods(trials: Sequence[Trial]) -> str:
    def verdict(trial: Trial) -> tuple[str, str]:
        return (", ".join(trial.accused[trial.target].vectors), f"{trial.delay:.2f}") if trial.found else ("missed", "")

    whole = (trial for trial in trials if trial.vectors and not trial.name.endswith("inbound"))
    return table(("capture", "named", "seconds from its start"), ((trial.name, *verdict(trial)) for trial in whole))


def _windows(sets: Mapping[str, Results], threshold: float) -> str:
    rows = []
    for name, results in sets.items():
        windows = results.windows
        scores = (f"{windows.f1(threshold, prevalence):.3f}" for prevalence in PREVALENCES)
        rows.append((name, f"{windows.auc:.4f}", *(f"{count:,}" for count in windows.confusion(threshold)), *scores))
    header = ("data", "AUC", "floods found", "missed", "honest accused", "passed")
    return table((*header, *(f"F1 at {prevalence:.0%}" for prevalence in PREVALENCES)), rows)


def _mistakes(sets: Mapping[str, Results]) -> str:
    def listed(trials: Iterable[Trial]) -> str:
        counts = Counter(trial.name for trial in trials).most_common()
        return "; ".join(name + f" ({count})" * (count > 1) for name, count in counts) or "none"

    rows = (
        (
            name,
            listed(trial for trial in results.trials if trial.vectors and not trial.found),
            listed(trial for trial in results.trials if not trial.vectors and trial.accused),
        )
        for name, results in sets.items()
    )
    return table(("data", "missed", "accused"), rows)


def _rate_rule(sets: Mapping[str, Results]) -> str:
    rows = []
    for name, results in sets.items():
        fair = [(trial, peak) for trial, peak in zip(results.trials, results.peaks, strict=True) if peak]
        floods, honest = ([peak for trial, peak in fair if bool(trial.vectors) == kind] for kind in (True, False))
        best = rate_rule.best_tuning(floods, honest)
        found = sum(trial.found for trial, _ in fair if trial.vectors)
        accused = sum(bool(trial.accused) for trial, _ in fair if not trial.vectors)
        by_rule = (
            f"{sum(peak.passes(limit) for peak in floods)} / {sum(peak.passes(limit) for peak in honest)}"
            for limit in (rate_rule.DEFAULTS, best)
        )
        rows.append((name, f"{len(floods)} / {len(honest)}", f"{found} / {accused}", *by_rule, str(best)))
    header = ("data", "floods / honest runs", "Floodline: found / accused", "the rule's defaults", "its best tuning")
    return table((*header, "which is, a second"), rows)
