"""How a flow under test is kept from real agents. `acpq.testing` and the flow host share this."""

import re

# In a run's environment: the command that stands in for every agent, whichever a node names.
STAND_IN = "ACPQ_STAND_IN_AGENT"


def signature(node: str) -> str:
    """Ends each prompt, so that the stand-in knows which node asks."""
    return f"[asked by {node}]"


def unsigned(prompt: str) -> str:
    return re.sub(r"\s*\[asked by \w+\]\Z", "", prompt)
