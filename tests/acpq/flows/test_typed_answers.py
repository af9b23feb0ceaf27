"""What a person types stays as typed, unless the checkpoint takes no such text."""

import pytest

from acpq.errors import UsageError

pytestmark = pytest.mark.anyio

CHECKPOINTS = """
    from decimal import Decimal
    class Release(Struct):
        version: str
    shapes = {"text": str, "number": float, "exact": Decimal, "flag": bool, "release": Release}
    def ask(name, **options):
        def summary(ctx): return "?"
        summary.__name__ = name
        return flow.checkpoint(**options)(summary)
    plain = [ask(name) for name in ("version", "word", "quoted")]
    flow.edge(*plain, *(ask(name, output=shape) for name, shape in shapes.items()))
"""
# Each checkpoint's name, what is typed, and the output.
ANSWERS = [
    ("word", "null", "null"),
    ("quoted", '"a"', '"a"'),
    ("text", "1e3", "1e3"),
    ("number", "2.10", 2.1),
    ("exact", "2.10", "2.10"),
    ("flag", "true", True),
    ("release", '{"version": "2.10"}', {"version": "2.10"}),
]


async def test_typed_text_is_read_as_json_only_where_text_does_not_fit(author):
    handle = await author.start(CHECKPOINTS)
    (first,) = await author.checkpoints(handle)
    author.user("approvals", "answer", first.id, "2.10")
    for name, typed, _ in ANSWERS:
        (approval,) = await author.checkpoints(handle)
        assert approval.node == name
        if name == "number":
            with pytest.raises(UsageError, match="is no answer to number"):
                await author.client.approvals.answer_text(approval, "two")
        await author.client.approvals.answer_text(approval, typed)
    outputs = (await handle.result()).outputs
    assert outputs == {"version": "2.10", **{name: output for name, _, output in ANSWERS}}
