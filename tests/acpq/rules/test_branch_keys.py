"""Any text can be the key of a branch."""

import random
import subprocess

import pytest

from acpq.rules.branch_keys import safe_keys, spellings

PIECES = [*"aAé日1-_./ ~^:?*[\\@{+\n\0", "..", ".lock", ".json", "e\u0301", "x" * 47]


def test_plain_keys_stay_and_others_stay_readable():
    keys = ["ABC-7", "12", "src/my app.py", "é"]
    assert safe_keys(keys) == ("ABC-7", "12", "src-my-app-py", "é")
    assert safe_keys(["a b", "a-b"])[1] == "a-b"
    with pytest.raises(ValueError, match="items 0 and 2 have the same key 'a'"):
        safe_keys(["a", "b", "a"])


def test_names_are_distinct_and_short_and_found_by_their_keys():
    chance = random.Random(1)
    keys = sorted({"".join(chance.choices(PIECES, k=chance.randint(1, 4))) for _ in range(2000)})
    names = safe_keys(keys)
    assert len({name.casefold() for name in names}) == len(keys)
    for key, name in zip(keys, names, strict=True):
        assert 0 < len(name.encode()) <= 48
        assert not name.startswith("-")
        assert not set(name) & set("./+@")
        assert next(each for each in spellings(key) if each in names) == name
    subprocess.run(["git", "check-ref-format", "/".join(("acpq", *names))], check=True)
