"""The rules of permission, without an agent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpq.config.agents import AGENTS, AgentSpec
from acpq.config.settings import MODES
from acpq.wire.options import PermissionOptions, Policy
from acpq_worker.agents.permissions import (
    CANCELLED,
    ToolRequest,
    approval,
    refusal,
    tool_request_of,
)
from acpq_worker.agents.policy.rulings import rule_on
from acpq_worker.agents.questions import describe

KINDS = ["read", "search", "edit", "delete", "execute", "fetch", "other"]
OPTION_KINDS = ["allow_once", "allow_always", "reject_once", "reject_always", "maybe"]

words = st.sampled_from([*KINDS, "Bash", "git", "Bash: git push"])
tool_requests = st.builds(ToolRequest, words, st.sampled_from(KINDS), words | st.just(""))
rules = st.lists(words | st.just("*"), max_size=3).map(tuple)
policies = st.builds(Policy, rules, rules, rules, st.sampled_from([None, "approve", "deny"]))
modes = st.sampled_from(MODES)
json_values = st.recursive(
    st.none() | st.integers() | st.text(max_size=4) | st.just("diff"),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "path", "command", "name"]), inner, max_size=3)
    ),
    max_leaves=6,
)


def action(tool_request, mode="approve-reads", **policy):
    return rule_on(tool_request, PermissionOptions(mode, Policy(**policy))).action


@given(tool_requests, modes, policies, st.data())
def test_a_matching_deny_rule_beats_everything(tool_request, mode, policy, data):
    rule = data.draw(
        st.sampled_from(
            [tool_request.kind, tool_request.title, tool_request.title.split(":")[0], "*"]
        )
    )
    denying = Policy((*policy.auto_deny, f" {rule.upper()} "), policy.auto_approve, policy.escalate)
    assert rule_on(tool_request, PermissionOptions(mode, denying)).action == "deny"


@given(tool_requests, policies)
def test_a_wider_mode_never_allows_less(tool_request, policy):
    order = ["deny", "escalate", "approve"]
    ranks = [
        order.index(rule_on(tool_request, PermissionOptions(mode, policy)).action) for mode in MODES
    ]
    assert ranks == sorted(ranks)


@given(tool_requests, modes)
def test_rules_that_do_not_match_whole_leave_it_to_the_mode(tool_request, mode):
    partial = ("", "rea", "push", "Bash*", "e")
    policy = Policy(partial, partial, partial)
    assert rule_on(tool_request, PermissionOptions(mode, policy)) == rule_on(
        tool_request, PermissionOptions(mode)
    )


def test_rules_come_in_order_and_before_the_mode():
    tool_request = ToolRequest("Bash: ls", "execute", "shell")
    assert action(tool_request, "deny-all", auto_approve=("shell",), escalate=("*",)) == "approve"
    assert (
        action(tool_request, "approve-all", escalate=("bash",), default_action="deny") == "escalate"
    )
    assert action(tool_request, "approve-all", default_action="deny") == "deny"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"title": "cat: notes"}, "approve"),
        ({"title": "Grep x"}, "approve"),
        ({"title": "Reading x"}, "escalate"),
        ({"title": "Read x", "kind": "execute"}, "escalate"),
        ({"kind": "fetch"}, "escalate"),
        ({}, "escalate"),
    ],
)
def test_what_counts_as_a_read(call, expected):
    assert action(tool_request_of(call)) == expected


@pytest.mark.parametrize("kind", [*KINDS, None])
@pytest.mark.parametrize("command", ["find . -delete", ["find", ".", "-delete"]])
def test_a_request_that_carries_a_command_is_a_command(kind, command):
    tool_request = tool_request_of(
        {"title": "Search in .", "kind": kind, "rawInput": {"command": command}}
    )
    assert action(tool_request) == "escalate"
    assert action(tool_request, auto_approve=("read", "search", "edit")) == "escalate"
    assert action(tool_request, "approve-all", auto_deny=("execute",)) == "deny"
    assert action(tool_request, "approve-all", auto_deny=(kind or "search",)) == "deny"


@given(st.dictionaries(st.sampled_from(["title", "rawInput", "content", "locations"]), json_values))
def test_a_call_of_any_shape_gets_a_ruling_and_a_description(call):
    tool_request = tool_request_of(call)
    assert action(tool_request, "deny-all") == "deny"
    assert f"({tool_request.kind})" in describe(tool_request)


@given(st.lists(st.sampled_from(OPTION_KINDS), max_size=5))
def test_an_answer_is_an_offered_option_of_the_narrowest_kind(kinds):
    params = {"options": [{"optionId": str(n), "kind": kind} for n, kind in enumerate(kinds)]}
    for verb, reply, otherwise in [
        ("allow", approval(params), None),
        ("reject", refusal(params, AgentSpec()), CANCELLED),
    ]:
        if offered := [kind for kind in (f"{verb}_once", f"{verb}_always") if kind in kinds]:
            assert kinds[int(reply["outcome"]["optionId"])] == offered[0]
        else:
            assert reply == otherwise


def test_an_edit_by_a_sub_agent_of_codex_is_an_edit():
    tool_request = tool_request_of({"title": "Editing files", "locations": [{"path": "/a"}]})
    assert action(tool_request, "approve-all", auto_deny=("edit",)) == "deny"


def test_codex_is_refused_in_the_way_that_lets_it_go_on():
    params = {"options": [{"optionId": n, "kind": "reject_once"} for n in ("cancel", "decline")]}
    assert refusal(params, AGENTS["codex"])["outcome"]["optionId"] == "decline"
