"""Checks ACP frames against the official v1 schema, and reads the scripted agent's log.

The schema's root accepts nearly anything, through its branch for extensions. So each frame is
checked against the definition for its method, and for rules that the schema leaves out.
"""

import json
import os
from collections import defaultdict
from functools import cache
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from tests.rig import tools

OTHER_SIDE = {"client": "agent", "agent": "client"}
# Unstable in the schema, yet most real agents send it.
TOLERATED_FIELDS = {"PromptResponse": {"usage"}}


def check_frames(frames, side=None):
    """Assert that the frames of one connection are valid, and return how many were checked.

    `frames` holds (sender, frame) pairs in order, where the sender is "client" or "agent".
    With `side`, only that sender's frames are judged; the others tell what is being answered.
    """
    assert side in (None, *OTHER_SIDE), f"no such side: {side}"
    open_requests = {}
    problems = []
    checked = 0
    for sender, frame in frames:
        found = list(_problems(sender, frame, open_requests))
        if side in (None, sender):
            checked += 1
            problems += [f"{problem:.300} in {sender}'s {frame!s:.300}" for problem in found]
    assert checked, "there were no frames to check"
    assert not problems, "\n".join(problems[:20])
    return checked


def read_log(path, event=None):
    """The records in a scripted agent's `--log`, all or of one kind. It may still be growing."""
    if not Path(path).exists():
        return []
    records = map(json.loads, Path(path).read_bytes().split(b"\n")[:-1])
    return [record for record in records if event in (None, record["event"])]


def conversations(path):
    """The (sender, frame) pairs in a scripted agent's log, by the agent's pid."""
    by_pid = defaultdict(list)
    for record in read_log(path):
        if record["event"] == "frame":
            sender = "client" if record["direction"] == "in" else "agent"
            by_pid[record["pid"]].append((sender, record["frame"]))
        elif record["event"] == "garbage":
            by_pid[record["pid"]].append(("client", record["line"]))
    return dict(by_pid)


def check_log(path, side="client"):
    """`check_frames` for every process in a scripted agent's log."""
    by_pid = conversations(path)
    assert by_pid, f"there are no frames in {path}"
    # A process that hangs or crashes at once has sent nothing.
    spoken = [each for each in by_pid.values() if any(side in (None, who) for who, _ in each)]
    return sum(check_frames(frames, side) for frames in spoken)


def _problems(sender, frame, open_requests):
    if not isinstance(frame, dict) or frame.get("jsonrpc") != "2.0":
        yield "not a JSON-RPC 2.0 message"
    elif "method" in frame:
        yield from _call_problems(sender, frame, open_requests)
    else:
        yield from _response_problems(sender, frame, open_requests)


def _call_problems(sender, frame, open_requests):
    method = frame["method"]
    if unknown := frame.keys() - {"jsonrpc", "id", "method", "params"}:
        yield f"unknown fields {sorted(unknown)}"
    if "id" in frame:
        if (sender, frame["id"]) in open_requests:
            yield "the id of a request that is still open"
        open_requests[sender, frame["id"]] = method
    if method.startswith("_"):
        return
    kind = "Request" if "id" in frame else "Notification"
    by_method = _definitions_by_method()
    name = by_method.get((method, OTHER_SIDE[sender], kind))
    if name := name or by_method.get((method, "protocol", kind)):
        yield from _body_problems(name, frame.get("params"))
    else:
        yield f"{method} is not a {kind.lower()} that the {sender} may send"


def _response_problems(sender, frame, open_requests):
    method = open_requests.pop((OTHER_SIDE[sender], frame.get("id")), None)
    if frame.keys() not in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"}):
        yield "a response needs an id, and either a result or an error"
    elif method is None and not ("error" in frame and frame["id"] is None):
        yield "a response to no open request"
    elif "error" in frame:
        yield from _body_problems("Error", frame["error"])
    elif name := _definitions_by_method().get((method, sender, "Response")):
        yield from _body_problems(name, frame["result"])


def _body_problems(name, body):
    if error := best_match(_validator(name).iter_errors(body)):
        yield f"{name} at {error.json_path}: {error.message}"
        return
    known = _fields(_definitions()[name]) | TOLERATED_FIELDS.get(name, set())
    if unknown := body.keys() - known:
        yield f"{name} has unknown fields {sorted(unknown)}"
    for path in (body.get("cwd"), body.get("path"), *(body.get("additionalDirectories") or [])):
        if path is not None and not os.path.isabs(path):
            yield f"{name} has the relative path {path!r}"
    if body.get("line") == 0:
        yield f"{name} has line 0, but lines count from 1"


def _fields(definition):
    if "$ref" in definition:
        return _fields(_definitions()[definition["$ref"].rpartition("/")[2]])
    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in definition.get(key, [])]
    return set(definition.get("properties", {})).union(*map(_fields, parts))


@cache
def _definitions():
    return json.loads(tools.acp_schema().read_bytes())["$defs"]


@cache
def _definitions_by_method():
    """Names of definitions by (method, the side that handles it, kind of frame)."""
    return {
        (definition["x-method"], definition["x-side"], kind): name
        for name, definition in _definitions().items()
        for kind in ("Request", "Response", "Notification")
        if "x-method" in definition and name.endswith(kind)
    }


@cache
def _validator(name):
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": _definitions()})
