"""Paths between the editor's checkout and a worker's copy of it."""

import re
from typing import Any
from urllib.parse import quote

# Files' contents, which must stay as they are.
_CONTENTS = ("data", "blob", "oldText", "newText")


def map_paths(value: Any, source: str, target: str) -> Any:
    """Replace each mention of the directory `source` in the JSON with `target`."""
    forms = {f"file://{quote(source)}": f"file://{quote(target)}", source: target}
    either = "|".join(map(re.escape, forms))
    mention = re.compile(rf"(?<![\w.-])(?:{either})(?![\w-]|\.\w)")

    def walk(part: Any) -> Any:
        if isinstance(part, str):
            return mention.sub(lambda found: forms[found[0]], part)
        if isinstance(part, list):
            return [walk(item) for item in part]
        if isinstance(part, dict):
            kept = (*_CONTENTS, "text") if "uri" in part else _CONTENTS
            return {name: item if name in kept else walk(item) for name, item in part.items()}
        return part

    return walk(value)
