"""The logs of several nodes, read as one."""

import json

from hypothesis import given
from hypothesis import strategies as st

from jupyter_xz.hub import journal, logs
from jupyter_xz.hub.journal import Journal
from jupyter_xz.hub.logs import Log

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
    last, after, _ = Journal(folder, "logs").tail(tail, bool)
    assert ([entry["text"] for entry in last], after) == (read[max(0, len(read) - tail) :], cursor)


def test_a_long_log_comes_in_pages_and_a_torn_line_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "PAGE_BYTES", 20)
    (node := tmp_path / "nodes" / "0").mkdir(parents=True)
    (node / "logs.jsonl").write_text('{"time": 1}\n{"time": 2, "te\n{"time": 3}\n')
    first, cursor, more = Journal(tmp_path, "logs").page("", bool)
    assert (first, more) == ([{"time": 1}], True)
    assert Journal(tmp_path, "logs").page(cursor, bool)[::2] == ([{"time": 3}], False)


@given(writes=writes, size=st.integers(1, 5), search=st.sampled_from(["", "A", '"', "é", "0"]))
def test_pages_backwards_and_forwards_find_the_same_lines(tmp_path_factory, writes, size, search):
    folder = tmp_path_factory.mktemp("task")
    for time, (node, text, _) in enumerate(writes):
        (place := folder / "nodes" / str(node)).mkdir(parents=True, exist_ok=True)
        with (place / "logs.jsonl").open("a") as file:
            line = {"time": time, "text": text, "attempt": 0, "node": node, "rank": None}
            file.write(json.dumps(line) + "\n")
    log = Log(folder, search)
    pages = [log.page("", "", size, 0)]
    while pages[0].start:
        pages.insert(0, log.page("", pages[0].start, size, 0))
    found = [line.text for page in pages for line in page.lines]
    assert found == [text for _, text, _ in writes if search.lower() in text.lower()]
    for page in pages[1:]:
        again = log.page(page.start, "", None, size).lines
        assert again == page.lines


def test_a_search_sees_through_colours_and_a_quick_one_comes_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_QUICK_LINES", 2)
    (node := tmp_path / "nodes" / "0").mkdir(parents=True)
    texts = ["\x1b[31mERROR\x1b[0m: 磁盘已满", "a", "b", "c"]
    lines = ({"time": 1, "text": text, "attempt": 0, "node": 0, "rank": 0} for text in texts)
    (node / "logs.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert Log(tmp_path, "error: 磁盘").page("", "", 9, 0).lines[0].text == texts[0]
    none = Log(tmp_path, "", rank=1)
    first = none.page("", "", 9, 0, quick=True)
    assert first.start and not none.page("", first.start, 9, 0, quick=True).start
