"""The packet witness's tables, as Markdown."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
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
from floodline_training.packets.training import SEEDS_PER_RUN, Material
from floodline_training.tables import table

_REAL, _REAL_SEEN, _RECORDED = "real, origin left out", "real, as trained", "lab, real programs"


def report(
    public: Sequence[Capture],
    trained_on: Sequence[Capture],
    recordings: Sequence[Capture],
    models: Path | None,
    rounds: range,
    cache: Path | None,
    plots: Path,
    progress: Sequence[Progress],
) -> dict[str, str]:
    """Sections by title."""
    manifests = [Forest(name, models).manifest for name in FOREST_NAMES]
    threshold, seed = manifests[0].threshold, manifests[0].parameters["seed"]
    first_seed = seed * SEEDS_PER_RUN + 1000 * len(FOREST_NAMES) + 2 * rounds.start
    simulated = experiments.new_scenarios(first_seed, len(rounds), models, progress[0])
    training = Material([*public, *trained_on], seed, manifests[0].parameters["rounds"], cache).examples(0, progress[1])

    sets: dict[str, Results] = {}
    if public:
        sets[_REAL] = experiments.without_each_origin(public, training, models, progress[2])
        sets[_REAL_SEEN] = experiments.try_captures(public, models, Results())
    if recordings:
        sets[_RECORDED] = experiments.try_captures(recordings, models, Results())
    sets |= {f"simulated, {view}": results for view, results in simulated.items()}
    unseen = {name: results for name, results in sets.items() if name != _REAL_SEEN}
    shown = [name for name in unseen if name in (_REAL, _RECORDED) or name.endswith(("1:1", "packets 1:1000"))]
    plot_scores({name: sets[name].windows for name in shown}, threshold, plots / "packets-scores.png")
    plot_delays({name: _delays(sets[name].trials) for name in shown}, plots / "packets-delays.png")

    compared = [name for name in (_REAL, _RECORDED, f"simulated, {EVERY_PACKET}") if name in sets]
    by_vector = experiments.without_each_vector(training, first_seed, len(rounds), models, progress[3])
    ways = manifests[0].parameters["selections"]
    return {
        "Incidents": _incidents(sets),
        **({"Real floods, origin left out": _floods(sets[_REAL].trials)} if public else {}),
        "Windows": _windows({name: results for name, results in unseen.items() if BRIEF not in name}, threshold),
        "Mistakes": _mistakes(unseen),
        "Vectors left out of training": table(
            ("left out", "floods found"), ((title, _found(trials)) for title, trials in by_vector.items())
        ),
        "Beside FastNetMon's rule": _rate_rule({name: sets[name] for name in compared}),
        "Choosing features": table(
            ("features", "forest A", "forest B"),
            ((way, *(f"{manifest.parameters['selections'][way]:.4f}" for manifest in manifests)) for way in ways),
        ),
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
        limits = {"packets": best.packets_per_second, "Mbit": best.megabits_per_second}
        tuning = (
            " or ".join(f"{limit:,.10g} {unit}" for unit, limit in limits.items() if limit < rate_rule.OFF) or "off"
        )
        rows.append((name, f"{len(floods)} / {len(honest)}", f"{found} / {accused}", *by_rule, tuning))
    header = ("data", "floods / honest runs", "Floodline: found / accused", "the rule's defaults", "its best tuning")
    return table((*header, "which is, a second"), rows)
