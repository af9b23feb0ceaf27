"""From events to steps and transcripts."""

from hypothesis import given
from hypothesis import strategies as st

from acpq.wire.events import Event
from acpq.wire.preset_events import IterationStartedEvent
from acpq_cli.dashboard.role_loops import RoleLoopProgress
from acpq_cli.dashboard.timeline import RunTimeline
from acpq_cli.dashboard.transcript import Transcript

CHUNKS = st.builds(str.__mul__, st.text("a\n", max_size=3), st.sampled_from([1, 900, 9000]))


@given(st.lists(CHUNKS, max_size=6))
def test_a_reader_who_asks_for_changes_has_the_whole_text(chunks):
    transcript, seen, version = Transcript(), {}, 0
    for chunk in chunks:
        transcript.write("message", chunk)
        seen |= {block.index: block.text for block in transcript.page(version, None)}
        version = transcript.version
    assert "".join(seen.values()) == "".join(chunks)
    assert all(len(text) <= 24_000 for text in seen.values())


def test_a_diff_outlives_the_update_that_completes_its_call():
    transcript, call = Transcript(), {"sessionUpdate": "tool_call_update", "toolCallId": "1"}
    diff = {"type": "diff", "path": "a.py", "oldText": "old", "newText": "new"}
    transcript.see_update(call | {"content": [diff]})
    assert not transcript.files
    transcript.see_update(call | {"status": "completed", "content": []})
    (block,) = transcript.page(0, None)
    assert block.diffs == [{"path": "a.py", "patch": "@@ -1 +1 @@\n-old\n+new"}]
    assert list(transcript.files) == ["a.py"]


def test_steps_know_their_subflow_and_a_kept_one_costs_nothing():
    timeline = RunTimeline()
    kept = {"outcome": "ok", "kept": True, "usage": {"cost": 1.0}}
    events = [
        ("step_finished", kept, "first", "", 1),
        ("forked", {"count": 1, "subflow": "inner"}, "call", "", 2),
        ("step_queued", {}, "first", "2.0", 1),
        ("step_queued", {}, "each", "2.0/1.3", 1),
    ]
    for cursor, (kind, data, *where) in enumerate(events, 1):
        timeline.see(Event(cursor, kind, 1.0, "run", data, *where, 1))
    assert [(step.graph, step.state, step.cost) for step in timeline.steps] == [
        ("", "ok", 0),
        ("", "running", 0),
        ("inner", "queued", 0),
        ("inner", "queued", 0),
    ]


def test_nothing_is_claimed_of_guidance_that_the_events_do_not_count():
    loop = RoleLoopProgress("")

    def deliveries_after(**fields):
        loop.see(IterationStartedEvent(iteration=len(loop.rows) + 1, **fields), 0)
        return [(row.is_delivered, row.iteration) for row in loop.deliveries({1: "a", 2: "b"})]

    assert deliveries_after() == [(None, None), (None, None)]
    assert deliveries_after(messages_read=1)[0] == (True, None)
    assert deliveries_after(messages_read=2) == [(True, None), (True, 3)]
