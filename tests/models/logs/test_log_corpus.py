import pytest

from floodline_agent.logs.symptoms.word_pieces import WordPieces
from floodline_common.errors import FloodlineError
from floodline_training.logs.corpus import (
    Example,
    HeldOutKinds,
    catalogue,
    fold_of,
    labelled_lines,
    posted_lines,
    template_of_line,
)


def example(line, kind=""):
    return Example(line, template_of_line(line), True, kind)


def test_a_kind_is_left_out_by_its_name_or_by_its_words():
    kinds = {fold_of(f"kind-{number}"): f"kind-{number}" for number in range(20)}
    posted = [example("app[1]: the wait queue is full", kinds[0]), example("app[1]: too many clients", kinds[1])]
    held_out = HeldOutKinds(posted, [0])
    assert example("in other words", kinds[0]) in held_out
    assert example("app[2]: the wait queue is full now") in held_out
    assert example("app[2]: too many clients") not in held_out


def test_the_catalogue_gives_no_template_both_labels():
    entries = list(catalogue())
    symptoms, others = ({one.template for one in entries if one.symptom is label} for label in (True, False))
    assert min(len(symptoms), len(others)) > 1000
    assert symptoms & others <= {""}


def test_the_catalogue_names_only_kinds_that_were_posted(shared_data):
    assert {one.kind for one in catalogue()} - {""} <= {one.kind for one in posted_lines(shared_data)}


def test_the_phrase_score_learns_word_order():
    torch = pytest.importorskip("torch")
    from floodline_training.logs.phrases import PhraseScore

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "queue", "full", "backup"]
    labels = {"backup queue full": True, "queue full backup": False}
    score = PhraseScore([Example("", text, label) for text, label in labels.items()], vocabulary)
    pieces = WordPieces(vocabulary)
    assert {text: bool(score(torch.tensor([pieces.of(text)])) > 0) for text in labels} == labels


def test_labelled_lines_as_windows_saves_them(tmp_path):
    path = tmp_path / "lines.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"line": "table full", "kind": "a", "label": "Overload "}\r\n\r\n')
    assert labelled_lines(path) == [example("table full", "a")]


@pytest.mark.parametrize("row", ["{", "[]", '{"line": "a", "kind": "a"}', '{"line": "a", "kind": "a", "label": "b"}'])
def test_a_bad_labelled_line_is_named(tmp_path, row):
    path = tmp_path / "lines.jsonl"
    path.write_text(f"\n{row}\n")
    with pytest.raises(FloodlineError, match=r"lines\.jsonl, line 2: "):
        labelled_lines(path)
