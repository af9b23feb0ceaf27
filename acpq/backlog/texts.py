"""What acpq writes on a forge. Text from agents, commands and strangers is made harmless first."""

import re
from collections.abc import Mapping, Sequence

from acpq.config.environment import SECRET_NAME
from acpq.config.secret_values import secret_values
from acpq.util.text import inert, one_line, well_formed
from acpq.wire.outcomes import Usage

_WORD_JOINER = "\u2060"
# The start of each thing that a forge acts on: a reference to a ticket in any spelling, a mention,
# HTML (acpq's own markers included), a character reference or an image.
_ACTIVE_START = re.compile(
    r"#(?=[^\s#])|!(?=[\d\[])|@(?=\w)|<(?=[!/?a-z])|&(?=#|\w+;)|gh(?=\\?-\W*\d)|/(?:issues|pulls?)\b",
    re.IGNORECASE,
)
_SHORTEST_SECRET = 8
_MOST_CHARACTERS = 20_000
_DETAIL_CHARACTERS = 3000


def harmless(text: str) -> str:
    """The text looks the same, but closes no ticket, notifies nobody and is no marker."""
    return _ACTIVE_START.sub(lambda found: found[0] + _WORD_JOINER, inert(well_formed(text)))


def without_secrets(text: str, variables: Mapping[str, str]) -> str:
    """A failing check may print its environment, and the ticket may be public."""
    secrets = [value for name, value in variables.items() if SECRET_NAME.search(name)]
    secrets += secret_values(variables.items())  # These include the password in a URL.
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def cost_line(usage: Usage) -> str:
    if usage.turns_without_cost and not usage.cost:
        return "Cost: unknown"
    amount = usage.cost or 0
    bound = "at least " if usage.turns_without_cost else "about " if usage.estimated_cost else ""
    return f"Cost: {bound}${amount:.{4 if 0 < amount < 0.1 else 2}f}"


def report_text(opening: str, summary: str, facts: Sequence[str], usage: Usage, run: str) -> str:
    """The summary comes last, so that nothing in it can swallow acpq's own lines."""
    lines = [*(harmless(one_line(fact, 500)) for fact in facts), f"{cost_line(usage)} (run {run})"]
    listed = "\n".join(f"- {line}" for line in lines)
    quoted = "\n".join(f"> {line}" for line in harmless(summary[:_MOST_CHARACTERS]).splitlines())
    return f"{opening}\n\n{listed}\n\n{quoted}".rstrip()


def failure_text(reason: str, details: str, run: str, usage: Usage | None = None) -> str:
    cost = f" {cost_line(usage)}." if usage else ""
    end = harmless(details.strip()[-_DETAIL_CHARACTERS:])
    block = "\n".join(f"    {line}" for line in end.splitlines())
    return (
        f"acpq could not finish this: {harmless(one_line(reason, 500))}.\n\n"
        f"`acpq runs show {run}` has the steps, and `acpq runs diff {run}` the work.{cost} "
        f"A comment here by someone with write access starts another try.\n\n{block}"
    ).rstrip()
