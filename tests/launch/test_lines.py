from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_xz.launch import feeds
from jupyter_xz.launch.feeds import LONGEST_LINE, Lines


def split(*chunks):
    emitted = []
    lines = Lines(lambda *line: emitted.append(line))
    for chunk in (*filter(None, chunks), b""):
        lines.feed(chunk)
    return emitted


def test_line_ends():
    assert split(b"a\r\n\n\rb\rc\nd") == [
        ("a", False),
        ("", False),
        ("b", True),
        ("c", False),
        ("d", False),
    ]


@settings(derandomize=True, deadline=None)
@given(st.text("a训🙂\r\n", max_size=30), st.lists(st.integers(0, 90)))
def test_where_reads_are_cut_makes_no_difference(text, cuts):
    data = text.encode()
    assert split(*(data[a:b] for a, b in pairwise([0, *sorted(cuts), None]))) == split(data)


def test_a_long_line_is_cut_and_nothing_is_lost():
    pieces = [text for text, _ in split(*[b"x" * 50_000] * 5, b"\xff\n")]
    assert max(map(len, pieces)) == LONGEST_LINE
    assert "".join(pieces) == "x" * 250_000 + "\ufffd"


def test_a_resting_progress_bar_is_shown_once(monkeypatch):
    monkeypatch.setattr(feeds, "_PATIENCE", -1)
    emitted = []
    lines = Lines(lambda *line: emitted.append(line))
    for chunk in (b"\r10%", b"\r20%"):
        lines.feed(chunk)
        lines.show_bar()
        lines.show_bar()
    lines.feed(b"\n")
    assert emitted == [("10%", True), ("20%", True), ("20%", False)]
