"""Properties of the parsers that stand between people's or agents' text and the engine."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.acp.peer import parse_frame
from acpq.durations import format_duration, parse_duration
from acpq.errors import UsageError
from acpq.jsontext import from_json, to_json
from acpq.limits import JSON_DEPTH, MIB

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
scalars = st.none() | st.booleans() | st.integers() | st.text()
values = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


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


@given(values)
def test_a_value_survives_json(value):
    assert from_json(to_json(value, "it", MIB).decode(), "it") == value


@given(st.text('[]{}",:\\ud80e-.1NaIfnity '))
def test_any_text_is_json_or_refused(text):
    with suppress(UsageError):
        json.loads(to_json(from_json(text, "it"), "it", MIB))


@pytest.mark.parametrize("text", ["NaN", "[1e999]", '"\\ud800"', "9" * 5000, "[" * 100_000])
def test_what_json_cannot_carry_is_refused(text):
    with pytest.raises(UsageError):
        to_json(from_json(text, "it"), "it", MIB)


def test_the_depth_limit_is_exact():
    deepest = from_json("[" * JSON_DEPTH + "]" * JSON_DEPTH, "it")
    to_json(deepest, "it", MIB)
    with pytest.raises(UsageError, match="200 levels"):
        to_json([deepest], "it", MIB)


@given(st.dictionaries(st.text(), values), st.booleans(), st.data())
def test_a_frame_is_read_whole_or_not_at_all(frame, is_ascii, data):
    line = json.dumps(frame, ensure_ascii=is_ascii).encode()
    assert parse_frame(line) == parse_frame(line + b"\r") == frame
    assert parse_frame(line[: data.draw(st.integers(0, len(line) - 1))]) == {}


@given(st.binary())
def test_any_bytes_inside_a_frame_leave_something_that_can_be_stored(noise):
    to_json(parse_frame(b'{"text": "\\ud83d' + noise + b'"}'), "it", MIB)
