from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcflow.slurm.times import format_time, parse_time


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("30", 30), ("1:30", 2), ("1:99:00", 159), ("2-12", 3600), ("1-0:30", 1470), (" 4H ", 240), ("1h 30min", 90)],
)
def test_time_limits_mean_what_they_do_to_slurm(text, minutes):
    assert parse_time(text) == timedelta(minutes=minutes)


@pytest.mark.parametrize("text", ["", "0", "abc", "-5", "1.5", "1:2:3:4", "9" * 30])
def test_what_is_no_time_limit_is_refused(text):
    with pytest.raises(ValueError, match="not a time limit"):
        parse_time(text)


@given(st.integers(1, 10**6))
def test_a_written_limit_reads_back(minutes):
    assert parse_time(format_time(timedelta(minutes=minutes))) == timedelta(minutes=minutes)
