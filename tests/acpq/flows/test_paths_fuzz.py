"""The paths by which a switch or a fan-out reads a step's output."""

import json

from hypothesis import given
from hypothesis import strategies as st

from acpq.errors import UsageError
from acpq.flows.paths import case_name, check_path, follow
from tests.rig.fuzz_inputs import json_values, spliced

OUTPUT = {"a": [{"0": 1}, [2]], "²": 3}
keys = st.text(st.characters(exclude_characters=".[]*", codec="utf-8"), min_size=1)


@given(
    st.sampled_from(["$", "$output"]), st.lists(keys | st.integers(0, 3), max_size=5), json_values
)
def test_a_path_leads_to_what_was_put_there(root, steps, value):
    output = value
    for step in reversed(steps):
        output = [None] * step + [output] if isinstance(step, int) else {step: output}
    assert follow(check_path(".".join([root, *map(str, steps)]), "on"), output) == value


@given(spliced(".a", ".0", ".1", ".", "[0]", "output"), st.sampled_from([OUTPUT, OUTPUT["a"]]))
def test_any_path_is_refused_or_followed_or_named_as_missing(rest, output):
    try:
        found = follow(check_path(f"${rest}", "over"), output)
    except (UsageError, LookupError) as error:
        assert "over= cannot be" in str(error) or f"nothing at ${rest}" in str(error)  # noqa: PT017
    else:
        assert json.dumps(found) in json.dumps(output)


@given(st.integers(-(2**53), 2**53))
def test_a_number_is_the_same_case_however_it_is_written(number):
    assert case_name(number) == case_name(float(number)) == case_name(str(number))
