"""Three agents review a diff at once, and their findings are merged into one report.

    acpq submit examples/review/flow.py --input-json '{"base": "main"}'

The input's `base` is what the working tree is compared with (HEAD). Its `agents` gives a focus an
agent of its own, as in {"security": "codex"}. The report is the output of `report`, in Markdown.
"""

from typing import Any, Literal, get_args

from msgspec import Struct

from acpq import Context, Flow, Retry

Severity = Literal["blocker", "major", "minor"]

FOCUSES = {
    "correctness": "wrong results, missed cases, races and broken error handling",
    "security": "injection, leaked secrets, missing checks and unsafe defaults",
    "tests": "changed behaviour that no test covers, and tests that cannot fail",
}


class Finding(Struct):
    file: str
    line: int
    severity: Severity
    problem: str


class Review(Struct):
    findings: list[Finding]


flow = Flow("review")


@flow.action
def changes(ctx: Context) -> dict[str, Any]:
    base = ctx.input.get("base", "HEAD")
    diff = ctx.shell(["git", "diff", "--merge-base", "--end-of-options", base], check=True)
    if diff.truncated:
        raise ValueError("the diff is too large to review; choose a nearer base")
    return {"diff": diff.stdout, "focuses": list(FOCUSES) if diff.stdout else []}


def reviewer(ctx: Context) -> str | None:
    agents: dict[str, str] = ctx.input.get("agents", {})
    return agents.get(ctx.item)


@flow.acp(agent=reviewer, output=Review, timeout="20m", retry=Retry(2, backoff="2s"))
def review(ctx: Context) -> str:
    return (
        f"Review this diff for {ctx.item}: {FOCUSES[ctx.item]}. Read the files around it as "
        "needed, and change nothing. Report only what the diff brings in, at its line in the "
        f"new file.\n\n{ctx[changes]['diff']}"
    )


@flow.compute
def merge(ctx: Context) -> list[dict[str, Any]]:
    """One entry for each line that has findings, the gravest first."""
    by_place: dict[tuple[str, int], list[dict[str, Any]]] = {}
    for focus, answer in zip(ctx[changes]["focuses"], ctx.branches, strict=True):
        for finding in answer["findings"]:
            place = finding["file"], finding["line"]
            by_place.setdefault(place, []).append({"focus": focus, **finding})
    rank = get_args(Severity).index
    merged = [
        {
            "place": f"{file}:{line}",
            "severity": min((finding["severity"] for finding in findings), key=rank),
            "problems": [f"{finding['problem']} ({finding['focus']})" for finding in findings],
        }
        for (file, line), findings in sorted(by_place.items())
    ]
    return sorted(merged, key=lambda entry: rank(entry["severity"]))


@flow.compute
def report(ctx: Context) -> str:
    if not ctx[changes]["diff"]:
        return "Nothing has changed."
    lines = [f"- **{e['severity']}** `{e['place']}`: {' '.join(e['problems'])}" for e in ctx[merge]]
    return "\n".join(lines) or "No findings."


# If a reviewer fails, `acpq runs retry` keeps the reviews that were finished.
flow.fan_out(changes, over="$.focuses", to=review, join=merge)
flow.edge(merge, report)
