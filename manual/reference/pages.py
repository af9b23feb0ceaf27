"""The text of every generated page."""

from pathlib import Path

from manual.reference import (
    api,
    commands,
    environment,
    events,
    failures,
    findings,
    forges,
    known_agents,
    lifecycle,
    metrics,
    options,
    presets,
    scripts,
    settings,
)
from manual.reference.markdown import GENERATED, with_paths

_MODULES = (
    commands,
    options,
    settings,
    environment,
    failures,
    events,
    findings,
    metrics,
    api,
    known_agents,
    scripts,
    presets,
    forges,
    lifecycle,
)


def generated_pages() -> dict[Path, str]:
    pages = {}
    for module in _MODULES:
        name = module.__name__.rpartition(".")[2]
        title, *blocks = module.blocks()
        notice = f"*Generated from the code by `make reference` (`manual/reference/{name}.py`).*"
        text = "\n\n".join(block for block in (title, notice, *blocks) if block)
        pages[GENERATED / f"{name}.md"] = with_paths(text) + "\n"
    return pages
