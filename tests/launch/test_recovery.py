import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jupyter_xz.specs.recovery import first_cause, goodput, made_progress, merge
from jupyter_xz.specs.runs import Outcome, Progress


def attempt(start, end, first=None, last=None, **more):
    """One that takes a second to start, and ends a second after its last step."""
    return Progress(
        attempt=0,
        started_at=start,
        ended_at=end,
        first_step=first,
        first_step_at=start + 1,
        step=last,
        step_at=None if last is None else end - 1,
        **more,
    )


def test_a_cause_beats_an_earlier_complaint_about_it():
    complaint = Outcome(kind="fault", time=1, secondary=True)
    cause, later = Outcome(kind="error", time=2), Outcome(kind="fault", time=3)
    assert first_cause([later, complaint, cause, Outcome(kind="stopped", time=0)]) is cause
    assert first_cause([Outcome(kind="succeeded", time=0)]) is None


def test_progress_is_a_step_that_no_earlier_attempt_reached():
    earlier = [attempt(0, 9, 0, 50), attempt(9, 19, 0, 20)]
    assert made_progress(attempt(20, 30, 0, 51), earlier)
    assert not made_progress(attempt(20, 30, 0, 50), earlier)
    assert not made_progress(attempt(20, 30, 70, 70), earlier)


def test_new_output_cannot_keep_a_quick_crash_loop_going():
    quick, long = attempt(0, 2, advanced=True), attempt(0, 600, advanced=True)
    assert made_progress(quick, [quick] * 5)
    assert not made_progress(quick, [quick] * 30)
    assert made_progress(long, [long] * 300)


def test_nodes_merge_into_one_attempt():
    silent, running = attempt(0, 5), Progress(attempt=0, started_at=1, step=7)
    merged = merge([silent, running])
    assert (merged.started_at, merged.ended_at, merged.step) == (0, None, 7)


def test_goodput_of_a_run_that_redid_ten_steps():
    history = [attempt(5, 37, 0, 30), attempt(38, 81, 20, 60, checkpoint_seconds=2)]
    result = goodput(history, created_at=0, admitted_at=3, now=81)
    assert result.seconds == {
        "queued": 3,
        "starting": 3,
        "training": 60,
        "checkpointing": 2,
        "recovering": 3,
        "redoing": 10,
    }
    assert (result.lost_steps, result.lost_seconds) == (10, 13)
    assert result.ratio == pytest.approx(60 / 78, abs=1e-4)


def test_a_queued_task_has_no_ratio():
    result = goodput([], created_at=0, admitted_at=None, now=9)
    assert (result.ratio, result.seconds["queued"]) == (None, 9)


moments, steps = st.integers(0, 100), st.none() | st.integers(0, 50)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.builds(attempt, moments, moments, steps, steps, checkpoint_seconds=moments)))
def test_the_phases_add_up_whatever_the_clocks_say(history):
    result = goodput(history, created_at=0, admitted_at=5, now=90)
    assert sum(result.seconds.values()) == pytest.approx(90, abs=0.01)
    assert min(result.seconds.values()) >= 0
    assert 0 <= (result.ratio or 0) <= 1
