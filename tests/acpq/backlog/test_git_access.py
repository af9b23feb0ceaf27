"""Git with the forge's token, in clones that are not whole."""

import os
from functools import partial

import pytest

from acpq.forge import git_credentials
from acpq.git.bases import base_snapshot
from acpq.git.remote_branches import RemoteBranch
from acpq.git.remotes import ForgeAccess
from acpq.git.repository import Repository
from acpq.git.snapshots import in_thread


@pytest.mark.anyio
async def test_a_shallow_partial_clone_with_packed_refs_fetches_and_pushes(gitea_repo, tmp_path):
    forge, address, variables = gitea_repo, gitea_repo.address, {"PATH": os.environ["PATH"]}
    forge.api("POST", "contents/older", {"content": "YQ=="})
    forge.git(tmp_path, "clone", "-q", "--depth=1", "--filter=blob:none", forge.url, "é clone")
    forge.git(clone := tmp_path / "é clone", "pack-refs", "--all")
    newest = forge.api("POST", "contents/newer", {"content": "Yg=="})["commit"]["sha"]
    (scratch := tmp_path / "scratch").mkdir()
    credentials = git_credentials(address, forge.token, variables)
    access = ForgeAccess(address.server, address.git_url, credentials, str(scratch))
    repository = Repository.around(clone, access.added_to(variables))

    base = await in_thread(partial(base_snapshot, repository, "origin/main"))
    assert base.commit == forge.git(clone, "rev-parse", "origin/main") == newest
    await in_thread(partial(repository.run, "read-tree", "--reset", "-u", newest))
    assert (clone / "newer").read_text() == "b"
    branch, commit = RemoteBranch(repository, "work"), repository.commit(base.files, newest)
    await in_thread(partial(branch.push, commit))
    assert await in_thread(branch.fetch) == commit
    assert forge.git(clone, "rev-list", "--count", commit) == "3", "it is still shallow"
    assert list(scratch.iterdir()) == []
