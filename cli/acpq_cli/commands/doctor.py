"""`doctor`."""

from typing import Annotated

from acpq.client.options import directory_of
from acpq.durations import parse_duration
from acpq.errors import AcpqError
from acpq.text import one_line
from acpq_cli.checkup import Checkup, Finding, Grade
from acpq_cli.flags import Output, Scope, duration
from acpq_cli.parameters import Option
from acpq_cli.render.formats import chosen_format, show_json
from acpq_cli.render.streams import Style, err, out

_STYLES: dict[Grade, Style] = {
    "ok": "green",
    "warning": "yellow",
    "problem": "red",
    "skipped": "dim",
}


async def doctor(
    scope: Scope,
    output: Output,
    no_agents: Annotated[bool, Option("--no-agents", help="Start no agent.")] = False,
    timeout: Annotated[
        str, duration("For the cluster's answer; an agent gets four times as long. [15s]")
    ] = "15s",
) -> int:
    """Check the home, the settings, the cluster and each installed agent, and say what to mend.

    Agents are started, but get no prompt. It exits with 1 on a problem. Example: acpq codex doctor
    """
    try:
        chosen = chosen_format(output, scope.cwd)
    except AcpqError:  # Broken settings are a finding.
        chosen = output.format or "text"

    def tell(finding: Finding) -> None:
        if chosen == "text" or (chosen == "quiet" and finding.status == "problem"):
            out.write(f"{finding.status:<8}", _STYLES[finding.status])
            out.write(f" {finding.check:<16} {one_line(finding.message, 1000)}\n")
            out.flush()

    checkup = Checkup(directory_of(scope.cwd), parse_duration(timeout, "--timeout"), tell)
    await checkup.run(scope.chosen_agent(), with_agents=not no_agents)
    problems = [finding.check for finding in checkup.findings if finding.status == "problem"]
    if chosen in ("json", "events"):
        show_json({"ok": not problems, "findings": checkup.findings})
    if problems:
        err.line(f"acpq: not working: {', '.join(problems)}; the findings say what to do", "red")
    return 1 if problems else 0
