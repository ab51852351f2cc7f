import re
from base64 import b64decode
from xml.etree import ElementTree

from jupyter_xz.launch.status import Status
from jupyter_xz.magics import render
from jupyter_xz.magics.board import Board
from jupyter_xz.specs.runs import Event, LogLine, Metrics


def plot(board, steps, value, name="loss", attempt=0, rank=0):
    for step in steps:
        board.add(Metrics(time=0, attempt=attempt, rank=rank, step=step, values={name: value}))


def test_a_long_curve_stays_small_and_keeps_its_level():
    board = Board()
    plot(board, range(50_000), 2.0)
    points = board.curves["loss"].points
    assert 100 < len(points) < 400
    assert {value for _, value in points} == {2.0}
    assert board.curves["loss"].first_step == 0


def test_routine_events_do_not_hide_a_fault():
    board = Board()
    for number, kind in enumerate(["queued", "signal", *["checkpoint"] * 50, "succeeded"]):
        board.add(Event(time="", type=kind, message=f"{kind} {number}"))
    assert [event.message for event in board.events] == ["signal 1", "checkpoint 51"]


def test_a_restart_replaces_the_steps_that_it_does_again():
    board = Board()
    plot(board, range(4), 9.0, rank=1)
    plot(board, range(4), 1.0)
    plot(board, range(2, 5), 2.0, attempt=1)
    assert board.curves["loss"].points == [(0, 1), (1, 1), (2, 2), (3, 2), (4, 2)]
    assert board.restarts == [2]


def test_what_a_run_says_stays_text():
    markup, board = '<script a="b">&\x01', Board()
    plot(board, [0], 1.0, name=markup)
    board.add(LogLine(time=0, attempt=0, node=0, rank=0, text=f"\x1b[31m{markup}"))
    board.add(Event(time="", type="warning", message=markup + "!"))
    html = render.as_html(Status(name="run", reason=markup, output_dir=markup), board)
    assert "<script" not in html
    assert "\x1b" not in html
    chart = ElementTree.fromstring(b64decode(re.search('base64,([^"]+)', html)[1]))
    assert '<script a="b">& 1' in list(chart.itertext())
