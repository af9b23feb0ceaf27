"""Durations."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq.util.durations import format_duration, parse_duration
from tests.rig.fuzz_inputs import spliced

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}


@given(st.dictionaries(st.sampled_from(list(UNITS)), st.integers(0, 9999), min_size=1))
def test_a_duration_is_the_sum_of_its_parts(parts):
    text = "".join(f"{count}{unit}" for unit, count in parts.items())
    assert parse_duration(text) == pytest.approx(sum(UNITS[u] * n for u, n in parts.items()))


@given(st.floats(0, 1e9))
def test_a_shown_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05, abs=0.001)


@pytest.mark.parametrize(
    "wrong", ["", "-1", "1x", "1h30", "nan", "inf", "1e3", "9" * 400, 10**400, True, None]
)
def test_a_wrong_duration_is_refused(wrong):
    with pytest.raises(UsageError, match="--timeout cannot be"):
        parse_duration(wrong, "--timeout")


@given(spliced(*UNITS, "0", "15", ".", " ", "e", "_", "H"))
def test_any_text_is_a_duration_that_can_be_shown_or_is_refused(text):
    with suppress(UsageError):
        assert 0 <= parse_duration(text) < 1e10
        assert format_duration(parse_duration(text))[0].isdecimal()
