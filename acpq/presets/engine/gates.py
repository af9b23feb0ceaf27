"""Evidence gates: what an event's payload must state. The agent's claims are not verified."""

import json
import re
from typing import NamedTuple

from acpq.wire.presets import Evidence, Gate

_TOKEN = re.compile(r"""(?<![\w.-])([\w.-]+)=("[^"]*"|'[^']*'|[^\s,;]+)""")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_PASSING = {"pass", "passed", "passing", "ok", "success", "green", "clean", "true"}
_FAILING = {"fail", "failed", "failing", "failure", "error", "errors", "red", "broken", "false"}
_NONE_FAILED = re.compile(r"\b(?:0|no)[ _-]*(?:fail\w*|errors?)|(?:fail\w*|errors?)[:= ]*0\b")


class GateFailure(NamedTuple):
    event: str  # emitted instead of the gated event
    reason: str


def gate_failure(gate: Gate, payload: str) -> GateFailure | None:
    given = _evidence_in(payload)
    if missing := [wanted.key for wanted in gate.evidence if not given.get(wanted.key)]:
        example = " ".join(f"{key}=…" for key in missing)
        return GateFailure(gate.blocked, f"{gate.event} needs evidence in its summary: {example}")
    if failing := [text for e in gate.evidence if (text := _objection(e, given[e.key]))]:
        return GateFailure(
            gate.failed, f"the evidence for {gate.event} fails: {'; '.join(failing)}"
        )
    return None


def describe(gate: Gate) -> str:
    def example(wanted: Evidence) -> str:
        if wanted.type in ("coverage", "mutation"):
            bounds = (("at least", wanted.min), ("at most", wanted.max))
            limits = "".join(f", {words} {n:g}" for words, n in bounds if n is not None)
            return f"{wanted.key}=<number{limits}>"
        return (
            f"{wanted.key}={'<value>' if wanted.type == 'generic' else wanted.status or 'passed'}"
        )

    return " ".join(map(example, gate.evidence))


def _evidence_in(payload: str) -> dict[str, str]:
    try:
        document = json.loads(payload)
    except (ValueError, RecursionError):
        document = None
    if isinstance(document, dict):
        return {key: _text_of(value) for key, value in document.items()}
    return {key: value.strip("\"' ") for key, value in _TOKEN.findall(payload)}


def _text_of(value: object) -> str:
    if isinstance(value, dict):
        value = value.get("status", value.get("value", json.dumps(value) if value else None))
    return "" if value is None else str(value).strip()


def _objection(wanted: Evidence, value: str) -> str | None:
    if wanted.type in ("coverage", "mutation"):
        if (number := _NUMBER.search(value)) is None:
            return None
        if wanted.min is not None and float(number[0]) < wanted.min:
            return f"{wanted.key} is {value}, below {wanted.min:g}"
        if wanted.max is not None and float(number[0]) > wanted.max:
            return f"{wanted.key} is {value}, above {wanted.max:g}"
    elif wanted.type != "generic":
        expected = (wanted.status or "passed").lower()
        words = set(re.findall("[a-z]+", _NONE_FAILED.sub("", value.lower())))
        agreeing = next((s for s in (_PASSING, _FAILING) if expected in s), {expected})
        if words & (_PASSING | _FAILING) - agreeing:
            return f"{wanted.key} is {value}, not {expected}"
    return None
