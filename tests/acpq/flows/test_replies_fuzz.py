"""Finding JSON in what an agent says."""

import json
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Struct

from acpq import extract_json

texts = st.text(st.sampled_from('ab é{}[]"\\`,:\n'), max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, values, max_size=3)
words = ["Here", "it's", "\n", "[1]", "[the docs](url)", "{name}", "f() {", "]", "`x`", '"so"']
prose = st.lists(st.sampled_from(words), max_size=6).map(lambda chosen: " ".join(chosen) + ". ")
indents = st.sampled_from([None, 2])


class Verdict(Struct):
    passed: bool


@given(values, indents)
def test_a_reply_that_is_json_is_that_value(value, indent):
    assert extract_json(f" {json.dumps(value, indent=indent)}\n") == value


@given(prose, objects, values, prose, indents, st.sampled_from(["\n", "\r\n"]))
def test_the_last_fence_wins_over_drafts_and_prose(before, draft, value, after, indent, newline):
    fences = [f"\n```json\n{json.dumps(each, indent=indent)}\n```\n" for each in (draft, value)]
    reply = f"{before}{'and'.join(fences)}{after}{json.dumps(draft)}"
    assert extract_json(reply.replace("\n", newline)) == value


@given(prose, objects, prose, indents)
def test_an_object_in_prose_wins_over_stray_brackets(before, value, after, indent):
    assert extract_json(f"{before}{json.dumps(value, indent=indent)} {after}") == value


@given(objects, st.booleans(), objects)
def test_a_shape_picks_the_value_that_fits(before, passed, after):
    reply = " or ".join(map(json.dumps, (before, {"passed": passed}, after)))
    assert extract_json(reply, Verdict) == Verdict(passed)


@given(st.lists(texts | st.just("```\n")).map("".join))
def test_any_text_gives_a_value_or_a_value_error(text):
    with suppress(ValueError):
        json.dumps(extract_json(text))


@pytest.mark.parametrize(
    "reply",
    [
        '{"all": [{"passed": true}, {"pas',
        '{"a": {"passed": true}, "b": oops}',
        "no",
        '{"passed": 1}',
    ],
)
def test_a_part_of_a_broken_value_is_no_answer(reply):
    with pytest.raises(ValueError, match=r"no JSON|\$\.passed"):
        extract_json(reply, Verdict)


@pytest.mark.parametrize("unit", ["[", '{"a":', '["', "{x} "])
def test_a_huge_reply_without_json_is_given_up_quickly(unit):
    started = time.process_time()
    with pytest.raises(ValueError, match="no JSON"):
        extract_json(unit * 500_000)
    assert time.process_time() - started < 2
