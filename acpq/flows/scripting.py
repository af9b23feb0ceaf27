"""How a flow under test is kept from real agents. `acpq.testing` and the flow host share this."""

import re

# A run's environment variable: the command that replaces every agent, whichever a node names.
STAND_IN = "ACPQ_STAND_IN_AGENT"


def signature(node: str) -> str:
    """Appended to each prompt, so that the scripted agent knows which node is asking."""
    return f"[asked by {node}]"


def unsigned(prompt: str) -> str:
    return re.sub(r"\s*\[asked by \w+\]\Z", "", prompt)
