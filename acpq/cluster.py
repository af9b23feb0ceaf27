"""Which cluster this process belongs to."""

import os

from acpq.bus.connection import Address


def configured_address() -> Address | None:
    """The real cluster that the environment selects. None means the local one."""
    url = os.environ.get("ACPQ_URL")
    return Address.parse(url) if url else None
