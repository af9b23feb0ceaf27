"""Reading a JSON file an item at a time agrees with the standard parser."""

import json
import random
from io import BytesIO

import pytest

from acpq.errors import UsageError
from acpq.util import jsonfile

VALUES = [1.5e10, -12345, True, None, 'é "😀"\n' * 9, {"turns": [1]}, [[], {}], ""]


def read(content, limit=10_000):
    items = []
    value = jsonfile.read_object(BytesIO(content), "a.json", limit, "turns", items.append)
    return value | {"turns": items} if items else value


def test_whole_and_damaged_files_read_as_with_the_standard_parser(monkeypatch):
    chance = random.Random(1)
    for _ in range(500):
        monkeypatch.setattr(jsonfile, "_READ_BYTES", chance.randint(1, 40))
        value = {name: chance.sample(VALUES, chance.randint(0, 5)) for name in ("a", "turns", "z")}
        style = {"indent": chance.choice([None, 2]), "ensure_ascii": chance.random() < 0.5}
        text = json.dumps(value, **style).replace("\n", chance.choice(["\n", "\r\n"]))
        assert read(text.encode(chance.choice(["utf-8", "utf-8-sig"]))) == value
        cut = chance.randrange(len(text))
        damaged = text[:cut] + chance.choice(["", text[cut + 1 :], "?" + text[cut:]])
        try:
            expected = json.loads(damaged)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno};"
            with pytest.raises(UsageError, match=f"a.json is not valid JSON: .* {place}"):
                read(damaged.encode())
        else:
            assert read(damaged.encode()) == expected


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"turns": ["caf\xe9"]}', "not UTF-8 at byte 15"),
        (b'{"turns": [1], "turns": [2]}', "second 'turns'"),
        (b"[" * 200_000, "nested past the limit"),
        (b" " * 300_001, "300,001 bytes, past the limit"),
    ],
    ids=["encoding", "twice", "deep", "large"],
)
def test_a_refusal_names_its_cause(content, said):
    with pytest.raises(UsageError, match=said):
        read(content, 300_000)
