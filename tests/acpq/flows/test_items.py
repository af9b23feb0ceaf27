"""Reading the output of --each."""

import pytest

from acpq.errors import UsageError
from acpq.flows.items import parse_items


@pytest.mark.parametrize(
    "text",
    [
        '[{"id": 7}, {"id": "é", "text": "\u2028"}]',
        '{"id": "7"}\n\n{"id": "é"}\n',
        '{\n  "id": 7.0\n}\n{\n  "id": "é"\n}',
        '[{"id": 7}][][{"id": "é"}]',
    ],
)
def test_arrays_lines_and_pages_give_the_same_keys(text):
    assert [report.key for report, _ in parse_items(text, "$.id")] == ["7", "é"]


def test_no_output_is_no_item():
    assert parse_items("", "$.id") == parse_items(" []\n", "$.id") == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"id": 1}\n{"id": 2', "not JSON .*line 2"),
        ("Logged in.\n[]", "not JSON .*line 1"),
        ('{"id": 1} {"number": 2}', r"item 2 has no key at \$.id"),
        ("null", "item 1 has no key"),
        ('[{"id": 7}, {"id": "7"}]', "item 2 repeats the key '7'"),
        ('{"id": [1]}', "use a string or a number"),
        ('{"id": null}', "use a string or a number"),
        ('{"id": true}', "use a string or a number"),
        ('{"id": ""}', "use one line"),
        ('{"id": "a\\nb"}', "use one line"),
        ('{"id": 1, "size": NaN}', "not JSON"),
        ('{"id": 1, "text": "\\ud800"}', "not UTF-8"),
        ('{"id": 1, "acpq": {"state": "closed"}}', "closed"),
        ('{"id": 1, "acpq": {"titel": "x"}}', "titel"),
        pytest.param("[" * 100_000, "JSON", id="deep"),
        pytest.param("1 " * 10_001, "the limit is 10,000", id="many"),
    ],
)
def test_bad_output_is_refused_with_its_cause(text, problem):
    with pytest.raises(UsageError, match=problem):
        parse_items(text, "$.id")
