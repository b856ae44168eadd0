import pytest
from ti_flows.markdown import cell, code_block, literal, message


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("keep dt * n^2 under 0.5; g=[0, -9.8]", "keep dt * n^2 under 0.5; g=[0, -9.8]"),
        ("see [1](x) and *this* <b>", "see `[1](x)` and `*this* <b>`"),
        ("a|b", r"`a\|b`"),
        ("- item", "`-` item"),
        ("# title\n1. x", "`#` title 1. x"),
        ("`c` me@example.org", "`` `c` me@example.org ``"),
        ("s3://me:secret@bucket", "`s3://***@bucket`"),
    ],
)
def test_only_words_that_could_be_markup_become_code(text, shown):
    assert literal(text) == shown


def test_long_words_can_break_and_lose_nothing():
    word = "/data/a_long_name_" * 9 + "x" * 100
    pieces = literal(word, as_code=True, longest_word=20).strip("`").split("\N{ZERO WIDTH SPACE}")
    assert "".join(pieces) == word and max(map(len, pieces)) <= 22


def test_a_message_keeps_its_own_code_and_a_block_cannot_be_left():
    assert message("Set `a|b` (`c`), not <d>.", most=99, longest_word=99) == r"Set `a\|b` (`c`), not `<d>.`"
    assert code_block("a\n```\nb") == "````\na\n```\nb\n````"


def test_a_long_cell_has_lines_and_a_secret_is_hidden_before_it_is_cut():
    assert cell("one two s3://me:secret@bucket/run", width=12) == "one two `s3:/`<br>`/***@bucket/`<br>run"
