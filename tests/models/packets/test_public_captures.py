"""The shipped forests on the public captures. They trained on some; the evaluation leaves each origin out."""

import pytest

from floodline_training.packets.captures import listed_captures
from floodline_training.packets.evaluation.trials import run_trial


@pytest.mark.parametrize("floods", [True, False], ids=["floods", "honest"])
def test_each_capture_gets_its_verdict_whole_and_inbound(shared_data, floods):
    captures = [capture for capture in listed_captures(shared_data / "packets") if bool(capture.vectors) == floods]
    wrong = []
    for capture in captures:
        whole = capture.read()
        for packets in (whole, capture.inbound(whole))[: 1 + capture.fair_inbound]:
            trial = run_trial(capture.name, packets, capture.target, capture.vectors, 0)
            if not trial.is_right or (not floods and trial.accused_by_b):
                wrong.append(trial)
    assert len(captures) >= 12 and not wrong
