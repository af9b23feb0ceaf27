"""Reading a branch on `origin`, and moving it forward. Nothing here can overwrite a commit."""

import re
import subprocess
from dataclasses import dataclass

from acpq.config.places import without_credentials
from acpq.errors import GitError, UsageError
from acpq.git.lfs import has_lfs_files
from acpq.git.remotes import has_own_lfs_server, run_remote, run_without_token, uses_token
from acpq.git.repository import Repository, error_text, object_id
from acpq.util.ids import new_id

# What git says around every refusal: the remote's URL, twice, and the commit's id.
_NOT_A_REASON = re.compile(
    rb"(?m)^To .*|^error: failed to push some refs .*|^ ! \[.*?\] +\S+ -> \S+"
)


def branch_name(repository: Repository, given: str) -> str:
    name = given.removeprefix("refs/heads/")
    # Git prints another name for a shorthand such as `@{-1}`.
    checked = "\0" not in name and repository.run(
        "check-ref-format", "--branch", name, allowed=(0, 1, 128)
    )
    if not checked or checked.stdout.decode(errors="replace") != f"{name}\n":
        raise UsageError(f"git does not allow {given!r} as a branch's name; choose another")
    return name


@dataclass(frozen=True)
class RemoteBranch:
    repository: Repository
    name: str
    is_local: bool = False  # the repository's own branch stands in for that on `origin`
    is_in_submodule: bool = False

    @property
    def url(self) -> str:
        if self.is_local:
            return str(self.repository.root)
        return without_credentials(self._url("--push"))

    def fetch(self) -> str | None:
        """The branch's commit, or None if there is no such branch yet."""
        if self.is_local:
            return self.repository.commit_at(f"refs/heads/{self.name}")
        remote, options, variables = "origin", [], dict(self.repository.variables)
        url = self._url("--push")
        if url != self._url() and not uses_token(self.repository, self._submodule_url()):
            # The URL may hold a password, which must stay off the command line.
            remote, variables["ACPQ_PUSH_URL"] = "acpq-push", url
            options = ["--config-env=remote.acpq-push.url=ACPQ_PUSH_URL"]
        ref = f"refs/acpq/fetched/{new_id()}"
        flags = ("--quiet", "--no-tags", "--no-prune", "--refmap=", "--no-write-fetch-head")
        refspec = f"refs/heads/{self.name}:{ref}"
        try:
            fetch = (*options, "fetch", *flags, "--no-recurse-submodules", "--", remote, refspec)
            done = self._run(*fetch, variables=variables)
            if done.returncode and b"couldn't find remote ref" not in done.stderr:
                raise self._error(done)
            return self.repository.commit_at(ref)
        finally:
            self.repository.run("update-ref", "-d", ref)

    def push(self, commit: str) -> None:
        if self.is_local:  # Git refuses if the branch is checked out somewhere.
            self.repository.run("branch", "--force", "--no-track", self.name, object_id(commit))
            return
        if has_lfs_files(self.repository, commit):  # No hook runs, so none uploads them.
            upload = ("lfs", "push", "origin", commit)
            if has_own_lfs_server(self.repository):
                done = run_without_token(self.repository, *upload)
            else:
                done = self._run(*upload)
            if done.returncode:
                raise self._error(done)
        flags = ("--quiet", "--no-follow-tags", "--recurse-submodules=no")
        refspec = f"{object_id(commit)}:refs/heads/{self.name}"
        push = ("-c", "advice.pushUpdateRejected=false", "push", *flags, "--", "origin", refspec)
        if (done := self._run(*push)).returncode:
            raise self._error(done)

    def _url(self, *flags: str) -> str:
        asked = self.repository.run("remote", "get-url", *flags, "origin", allowed=(0, 2))
        if asked.returncode:
            raise UsageError(
                f"{self.repository.root} has no remote named origin to push to; "
                "add it with `git remote add`"
            )
        return asked.stdout.decode(errors="replace").strip()

    def _submodule_url(self) -> str | None:
        return self._url("--push") if self.is_in_submodule else None

    def _run(
        self, *arguments: str, variables: dict[str, str] | None = None
    ) -> "subprocess.CompletedProcess[bytes]":
        url = self._submodule_url()
        return run_remote(
            self.repository, *arguments, url=url, is_for_push=True, variables=variables
        )

    def _error(self, done: "subprocess.CompletedProcess[bytes]") -> GitError:
        done.stderr = _NOT_A_REASON.sub(b"", done.stderr)
        return GitError(
            f"cannot push {self.name} to {self.url}: {error_text(done)}; "
            "the work is kept, so mend that and push again"
        )
