"""The logs of several nodes, read as one."""

import json

from hypothesis import given
from hypothesis import strategies as st

from jupyter_xz.hub import journal
from jupyter_xz.hub.journal import Journal

writes = st.lists(st.tuples(st.integers(0, 2), st.text(max_size=20), st.booleans()), max_size=30)


@given(writes=writes, tail=st.integers(0, 40))
def test_a_reader_that_follows_gets_every_line_once(tmp_path_factory, writes, tail):
    folder, cursor, read = tmp_path_factory.mktemp("task"), "", []
    for node in "012":
        (folder / "nodes" / node).mkdir(parents=True)

    def catch_up(cursor, more=True):
        while more:
            entries, cursor, more = Journal(folder, "logs").page(cursor, bool)
            read.extend(entry["text"] for entry in entries)
        return cursor

    for time, (node, text, look) in enumerate(writes):
        line = json.dumps({"time": time, "text": text}) + "\n"
        for half in (line[:9], line[9:]):
            with (folder / "nodes" / str(node) / "logs.jsonl").open("a") as file:
                file.write(half)
            cursor = catch_up(cursor) if look else cursor
    cursor = catch_up(cursor)
    assert read == [text for _, text, _ in writes]
    last, after = Journal(folder, "logs").tail(tail, bool)
    assert ([entry["text"] for entry in last], after) == (read[max(0, len(read) - tail) :], cursor)


def test_a_long_log_comes_in_pages_and_a_torn_line_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "PAGE_BYTES", 20)
    (node := tmp_path / "nodes" / "0").mkdir(parents=True)
    (node / "logs.jsonl").write_text('{"time": 1}\n{"time": 2, "te\n{"time": 3}\n')
    first, cursor, more = Journal(tmp_path, "logs").page("", bool)
    assert (first, more) == ([{"time": 1}], True)
    assert Journal(tmp_path, "logs").page(cursor, bool)[::2] == ([{"time": 3}], False)
