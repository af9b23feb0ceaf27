"""A run's status in words."""


def failed_branches_text(count: int) -> str:
    return f"{count:,} branch{'es' * (count > 1)} failed"


def status_text(status: str, failed_branches: int) -> str:
    """The status, with a count of failed branches so that it cannot pass for a plain success."""
    if status != "completed" or not failed_branches:
        return status
    return f"completed ({failed_branches_text(failed_branches)})"
