"""The `worktree` setting."""

from msgspec import Struct


class WorktreeSettings(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Each field is the default of the run's option of the same name."""

    base: str = ""
    include: tuple[str, ...] = ()
    setup: str = ""
    setup_timeout: float = 1800.0
