"""Users' values as JSON."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq.util.jsontext import from_json, to_json
from acpq.util.limits import JSON_DEPTH, MIB
from tests.rig.fuzz_inputs import json_values


@given(json_values)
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
