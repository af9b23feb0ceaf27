"""Finding the `# /// script` block in a flow's file."""

import re
from pathlib import Path

from acpq.errors import FlowError

_START = re.compile(r"(?m)^# /// script[ \t]*$")
# As in PEP 723, the block ends at the last `# ///` of an unbroken run of comments.
_BLOCK = re.compile(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)*)# ///[ \t]*$")


def script_block(path: Path) -> str:
    """The block's TOML, or "" if there is none. Loading the flow reports an unreadable file."""
    try:
        source = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
    starts = len(_START.findall(source))
    if starts == 0:
        return ""
    if starts > 1:
        raise FlowError(f"{path.name} has {starts} `# /// script` blocks; keep one")
    if (found := _BLOCK.search(source)) is None:
        raise FlowError(
            f"the `# /// script` block of {path.name} is not closed; "
            "begin each of its lines with `# `, and end it with `# ///`"
        )
    return re.sub(r"(?m)^# ?", "", found[1])
