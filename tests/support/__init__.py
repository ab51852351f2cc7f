"""Helpers that many tests share."""

import os
import time

import pytest


def wait_for(condition, timeout=120, what=None, every=0.1):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Gave up after {timeout} s of waiting for {what or condition}")
        time.sleep(every)
    return value


def slow(*values):
    """A case that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def require(found, tier, how_to_get):
    """Skip a tier by name when what it needs is missing. In CI nothing may skip."""
    if not found:
        message = f"The {tier} tier cannot run here. {how_to_get}"
        pytest.fail(message) if os.environ.get("CI") else pytest.skip(message)
    return found
