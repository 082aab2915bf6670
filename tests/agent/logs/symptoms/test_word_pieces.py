from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from floodline_agent.logs.symptoms.word_pieces import MAX_PIECES, WordPieces
from floodline_models.loader import SHIPPED

VOCABULARY = (SHIPPED / "logs" / "vocabulary.txt").read_text(encoding="utf-8").split()
ROWS = {piece: row for row, piece in enumerate(VOCABULARY)}
OURS = WordPieces(VOCABULARY)
THEIRS = Tokenizer(models.WordPiece(ROWS, unk_token="[UNK]"))
THEIRS.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
THEIRS.post_processor = processors.BertProcessing(("[SEP]", ROWS["[SEP]"]), ("[CLS]", ROWS["[CLS]"]))
THEIRS.enable_truncation(MAX_PIECES)

WORDS = st.lists(st.sampled_from(VOCABULARY[5::20]) | st.text("aeinrstxq#7é", max_size=120), max_size=3).map("".join)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(WORDS, max_size=40).map(" ".join))
def test_a_template_is_spelt_as_berts_own_tokenizer_spells_it(template):
    assert OURS.of(template) == THEIRS.encode(template.replace(":", "").replace("=", "")).ids
