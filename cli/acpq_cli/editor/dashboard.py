"""The `dashboard` verb."""

from pathlib import Path


async def control_dashboard(arguments: list[str], project: Path) -> str:
    return "The dashboard is not available in this version. `/loops` and `/runs` show the same."
