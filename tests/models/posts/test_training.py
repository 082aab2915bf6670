import pytest
from click.testing import CliRunner

from floodline_collector.social.detect.classifier import ComplaintFilter
from floodline_collector.social.detect.history import Kind
from floodline_training.cli import main
from floodline_training.posts.catalogue import catalogue
from floodline_training.posts.labels import LABELLED_STREAMS, public_examples, stream_labels


def test_the_catalogue_is_expanded_in_full_and_has_every_kind_in_every_language():
    examples = catalogue()
    assert not [example.text for example in examples if set(example.text) & set("{}<>|")]
    for kind in (Kind.OTHER, Kind.TROUBLE, Kind.OUTAGE):
        assert len({example.source for example in examples if example.kind == kind}) == 15


def test_every_label_has_its_post_and_none_is_from_a_stream_kept_for_evaluation(shared_data):
    assert not {"spotify", "united"} & set(LABELLED_STREAMS)
    for stream in ("m1", "complaints"):
        assert len(public_examples(shared_data, stream)) == len(stream_labels(stream, background=True))


def test_an_admins_labels_teach_the_filter_their_users_slang(tmp_path):
    pytest.importorskip("torch", reason="needs the train extra")
    rows = [f"the {thing} has gone pear shaped;yes\nthe {thing} looks lovely;no" for thing in ("shop", "till", "map")]
    (tmp_path / "labels.csv").write_text("Text;Label\n" + "\n".join(rows))
    result = CliRunner().invoke(main, ["posts", "--labels", str(tmp_path / "labels.csv"), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    texts = ["my inbox has gone pear shaped", "plus de réseau depuis midi", "great prices today"]
    assert [kind >= Kind.TROUBLE for kind in ComplaintFilter().kinds(texts)] == [False, True, False]
    assert [kind >= Kind.TROUBLE for kind in ComplaintFilter(tmp_path).kinds(texts)] == [True, True, False]


@pytest.mark.parametrize(("rows", "cause"), [("a,yes\nb,maybe", "row 2 has the label 'maybe'"), ("a,yes", "both")])
def test_labels_that_cannot_teach_are_refused(tmp_path, rows, cause):
    (tmp_path / "labels.csv").write_text("text,label\n" + rows)
    result = CliRunner().invoke(main, ["posts", "--labels", str(tmp_path / "labels.csv"), "--out", str(tmp_path)])
    assert result.exit_code == 1 and cause in result.stderr
