import logging
import threading
import time

import pytest

from grsir.core import progress

TIMEOUT_SECONDS = 10


@pytest.fixture(autouse=True)
def capture_progress(caplog):
    caplog.set_level(logging.INFO, "grsir.progress")


def wait_for_message(caplog, prefix):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not any(message.startswith(prefix) for message in caplog.messages):
        assert time.monotonic() < deadline, caplog.messages
        time.sleep(0.005)


def test_short_step_logs_nothing(caplog):
    with progress.track_progress("Short"):
        pass
    assert not caplog.messages


def test_innermost_open_step_is_logged(monkeypatch, caplog):
    monkeypatch.setattr(progress, "MIN_INTERVAL_SECONDS", 0.02)
    with progress.track_progress("Outer"):
        with progress.track_progress("Inner", total=4) as advance:
            advance()
            wait_for_message(caplog, "Inner: 25% after")
        caplog.clear()
        wait_for_message(caplog, "Outer: ")


def test_reporter_thread_stops_with_outermost_step():
    thread_count = threading.active_count()
    with progress.track_progress("Outer"), progress.track_progress("Inner"):
        pass
    assert threading.active_count() <= thread_count
