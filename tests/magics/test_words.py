import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_xz.magics.words import split
from jupyter_xz.specs.errors import BadInput

VARIABLES = {"lr": 0.1, "text": "a 'b' {lr}", "empty": "", "名": "值"}


@pytest.mark.parametrize(
    "line, words",
    [
        ("--lr {lr} --lr=$lr {名}", ["--lr", "0.1", "--lr=0.1", "值"]),
        ('{text} "<$text>" {empty}', ["a 'b' {lr}", "<a 'b' {lr}>", ""]),
        ("'{lr} $lr' \\$lr \\{lr}", ["{lr} $lr", "$lr", "{lr}"]),
        ("$PET_NNODES ${HOME} ${lr} $$ $lrs", ["$PET_NNODES", "${HOME}", "${lr}", "$$", "$lrs"]),
        ("""'{"a": {"b": 1}}' "{\\"lr\\": {lr}}" """, ['{"a": {"b": 1}}', '{"lr": 0.1}']),
        ("{} {0} {a,b} {lr:.2f}", ["{}", "{0}", "{a,b}", "{lr:.2f}"]),
        ("a#b '#' # it's a comment", ["a#b", "#"]),
    ],
)
def test_examples(line, words):
    assert split(line, VARIABLES) == words


@pytest.mark.parametrize("line, words", [("{nope}", "no variable nope"), ("a 'b", "column 3")])
def test_mistakes_are_named(line, words):
    with pytest.raises(BadInput, match=words):
        split(line, VARIABLES)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text()))
def test_quoted_words_come_back_unchanged(words):
    assert split(shlex.join(words), VARIABLES) == words


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab '\"\\", max_size=12))
def test_quoting_agrees_with_shlex(line):
    try:
        expected = shlex.split(line)
    except ValueError:
        with pytest.raises(BadInput):
            split(line, {})
    else:
        assert split(line, {}) == expected
