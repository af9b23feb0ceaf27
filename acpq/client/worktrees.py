"""A run's worktrees, from the caller's side."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from acpq.client.link import Link
from acpq.git.repository import Repository
from acpq.git.snapshots import Vault, first_snapshot, in_thread
from acpq.wire.trees import Origin


async def with_start(link: Link, run: str, origin: Origin, env: Mapping[str, str] | None) -> Origin:
    root, vault = origin.source.root, Vault(link.store.objects, run)
    variables = os.environ if env is None else env
    start = await in_thread(lambda: first_snapshot(Repository.around(root, variables), vault))
    if start.layer:
        link.notice(f"the worktree starts with the uncommitted changes in {root}")
    return replace(origin, start=start)
