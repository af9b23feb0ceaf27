"""Triage issues in parallel worktrees. No fix lands until a person has chosen it.

Run it in the repository that the issues are about:

    acpq submit flow.py --input-file issues.json -a codex --approve-all
    acpq runs diff RUN --item 0
    acpq runs resume RUN --input-json '[0, 2]'
"""

from typing import Any, Literal

from msgspec import Struct

from acpq import ConflictError, Context, Flow

flow = Flow("triage", permissions="approve-all")


class Finding(Struct):
    verdict: Literal["fixed", "needs_information", "not_a_bug"]
    explanation: str


@flow.compute
def issues(ctx: Context) -> list[dict[str, str]]:
    return [{"title": issue["title"], "body": issue["body"]} for issue in ctx.input]


@flow.acp(output=Finding, timeout="20m")
def investigate(ctx: Context) -> str:
    return (
        "Look into this issue. If it is a bug with a small fix, make the fix and add a test. "
        f"Otherwise change nothing.\n\n# {ctx.item['title']}\n\n{ctx.item['body']}"
    )


@flow.compute
def findings(ctx: Context) -> list[dict[str, Any]]:
    return [
        {
            "item": branch.worktree.item if branch.worktree else None,
            "title": issue["title"],
            "files": branch.worktree.files if branch.worktree else [],
            **(branch.output or {"verdict": branch.outcome, "explanation": branch.error}),
        }
        for issue, branch in zip(ctx[issues], ctx.branch_results, strict=True)
    ]


@flow.checkpoint(output=list[int])
def approve(ctx: Context) -> str:
    lines = [
        f"{found['item']}. {found['title']}: {found['verdict']} "
        f"({', '.join(found['files']) or 'no changes'}). {found['explanation']}"
        for found in ctx[findings]
    ]
    review = f"See a fix with `acpq runs diff {ctx.run_id} --item N`."
    return "\n".join(["Which fixes should land? Answer with a list, like [0, 2].", *lines, review])


@flow.action
def land(ctx: Context) -> dict[str, Any]:
    landed, conflicts = [], {}
    for item in ctx[approve]:
        try:
            ctx.apply(item)
            landed.append(item)
        except ConflictError as error:
            conflicts[str(item)] = error.files
    return {"landed": landed, "conflicts": conflicts}


flow.fan_out(issues, to=investigate, join=findings, worktree=True, limit=5, on_error="collect")
flow.edge(findings, approve, land)
