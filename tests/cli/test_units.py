"""Sizes and durations as users type them."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_xz.specs.errors import BadInput
from jupyter_xz.specs.units import format_size, parse_duration, parse_size


def test_the_usual_spellings():
    sizes = {"50GiB": 50 << 30, "100G": 10**11, "512Mi": 512 << 20, " 1.5 kb ": 1500, "7": 7}
    assert {text: parse_size(text) for text in sizes} == sizes
    durations = {"90s": 90, "15m": 900, "4H": 14400, "5d": 432000, "1h 30m": 5400, "2": 2}
    assert {text: parse_duration(text) for text in durations} == durations


@given(st.integers(0, 2**50))
def test_a_shown_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)


@given(st.text("0123456789.-e+ kmgibsdhn"))
def test_anything_else_is_bad_input(text):
    for parse in (parse_size, parse_duration):
        with suppress(BadInput):
            assert 0 <= parse(text) < float("inf")
