"""Input that is nearly right. It gets further into a parser than noise does."""

import json

from hypothesis import strategies as st

ODD_TEXTS = [
    *("", " ", "\0", "\n", "é", "²", "٣", "'", '"', "-1", "1s", "nan", "*", "{", "/", ".", ".."),
    *("~nobody-by-this-name", "/(/", "/a{99999999999}/", "http://[", "x" * 300, "9" * 5000),
]
ODD_VALUES = [
    *ODD_TEXTS,
    *(True, False, 0, -1, 0.5, 1e308, 2**63, 10**400, [], [[]], [""], [0], ["a", "a"]),
]

_ODD_JSON = [*ODD_VALUES, None, {}, [{}], [None], {"": {}}, "\ud83d", ["\ud83d"], {"\ud83d": ""}]
_ODD_TOML = [
    *map(json.dumps, ODD_VALUES),
    *("nan", "-inf", "{}", "[{}]", "{a.b = 1}", "2031-03-01", "09:30:00", "0001-01-01T00:00:00Z"),
    *("9" * 5000, f"0x{'f' * 5000}", "[" * 1000 + "]" * 1000, "'''", ""),
]

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


def spliced(*pieces):
    """Texts made of a grammar's own pieces, in any order."""
    piece = st.sampled_from(pieces)
    return st.lists(st.one_of(piece, piece, st.sampled_from(ODD_TEXTS)), max_size=10).map("".join)


@st.composite
def damaged_json(draw, *samples):
    """One of the samples, with one or two of its parts replaced, renamed or left out."""
    holder = [json.loads(json.dumps(draw(st.sampled_from(samples))))]
    for _ in range(draw(st.integers(1, 2))):
        parent, key = draw(st.sampled_from(list(_places(holder))[::-1]))
        parent[key] = json.loads(json.dumps(draw(st.sampled_from(_ODD_JSON))))
        if isinstance(parent, dict) and not draw(st.integers(0, 5)):
            del parent[key]
        elif isinstance(parent, dict) and not draw(st.integers(0, 5)):
            parent[draw(st.sampled_from(ODD_TEXTS))] = parent.pop(key)
    return holder[0]


@st.composite
def damaged_toml(draw, sample, keys=()):
    """The sample, with one or two of its lines changed. These keys may come in place of its own."""
    lines = sample.strip().splitlines()
    for _ in range(draw(st.integers(1, 2))):
        at = draw(st.integers(0, len(lines) - 1))
        key, _, value = lines[at].partition(" = ")
        if keys and draw(st.booleans()):
            lines.insert(0, "")
            at, key = 0, draw(st.sampled_from(keys))
        odd_value, odd_key = draw(st.sampled_from(_ODD_TOML)), draw(st.sampled_from(ODD_TEXTS))
        changes = [f"{key} = {odd_value}"] * 4 + [f"{json.dumps(odd_key)} = {value}", ""]
        lines[at] = draw(st.sampled_from(changes))
    return "\n".join(lines)


def _places(parent):
    for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])
