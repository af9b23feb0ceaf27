"""Large trees, changes and patches pass through a process without being held in its memory."""

import random
from tempfile import TemporaryFile

import pytest

from acpq.bus.layout import OBJECTS
from acpq.bus.objects import chunk_keys
from acpq.errors import AcpqError
from acpq.git.snapshots import BundleStore, in_thread
from acpq.util.ids import new_id
from acpq.util.limits import MIB
from tests.rig.memory import allocating_less_than
from tests.worker.worktrees.repos import git, in_worktree

pytestmark = pytest.mark.anyio

SIZE = 12 * MIB


async def test_a_large_file_is_shipped_shown_and_applied_in_chunks(user, repo, client):
    (repo / "data").write_bytes(content := random.Random(1).randbytes(SIZE))
    await (await in_worktree(user, client, "echo x > x", ship=False)).diff()  # Loads the modules.
    command = f"head -c {SIZE} /dev/urandom > new && cat data new | git hash-object --stdin > sum"
    with allocating_less_than(SIZE // 2), TemporaryFile() as patch:
        handle = await in_worktree(user, client, command, ship=True, worktree=None)
        (diff,) = await handle.diff(into=patch)
        await handle.apply()
        assert diff.patch_size == patch.tell() > SIZE
    assert (diff.patch, diff.stat.split()[:3]) == (b"", ["new", "|", "Bin"])
    (repo / "both").write_bytes(content + (repo / "new").read_bytes())
    assert git(repo, "hash-object", "both").strip() == (repo / "sum").read_text().strip()


async def test_a_download_notices_an_altered_chunk(client):
    objects = client._link.store.objects
    blob = await objects.put(new_id(), bytes(MIB))
    await objects.js.append(OBJECTS, chunk_keys(blob)[0], b"other")
    with TemporaryFile() as file, pytest.raises(AcpqError, match="has been altered"):
        await in_thread(lambda: BundleStore(objects, blob.owner).download(blob, file))
