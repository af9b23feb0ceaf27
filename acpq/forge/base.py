"""The interface to a forge, and the rules that are the same on each kind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import ClassVar
from urllib.parse import quote

from acpq.errors import ForgeError, ForgeRefusedError, ForgeUnreachableError, UsageError, suggest
from acpq.forge.addresses import ForgeAddress
from acpq.forge.api import ForgeApi, Query
from acpq.forge.payloads import (
    BranchTipPayload,
    CommentPayload,
    IssuePayload,
    LabelPayload,
    PermissionPayload,
    PullPayload,
    RepositoryPayload,
    ReviewPayload,
)
from acpq.forge.values import ForgeComment, PullRequest, Ticket
from acpq.util.text import one_line, well_formed

# It counts only at the very start of a comment, because a person's reply may quote it.
_MARKER = "<!-- acpq:"
# GitHub refuses a body of more than 65,536 characters, and Gitea a title of more than 255.
_BODY_CHARACTERS = 60_000
_TITLE_CHARACTERS = 240


class Forge(ABC):
    """One repository. It remembers who may write, so open a new one for each poll or step."""

    _PAGE_SIZE: ClassVar[Query]
    _ONLY_TICKETS: ClassVar[Query]

    def __init__(self, address: ForgeAddress, api: ForgeApi) -> None:
        self.address, self._api = address, api
        self._path = f"/repos/{quote(address.owner)}/{quote(address.name)}"
        self._known_repository: RepositoryPayload | None = None
        self._writers: dict[str, bool] = {"": False}

    async def check(self, label: str) -> None:
        """Raise unless the token is good and may push, and the label exists."""
        repository = await self._repository()
        if repository.archived:
            raise ForgeRefusedError(f"{self.address.url} is archived; unarchive it", 403)
        # GitHub reports no access at all for an app's token, whatever the app may do.
        if (access := repository.permissions) and access.pull and not access.push:
            raise ForgeRefusedError(
                f"the token may read {self.address.url} but not push to it; "
                "set ACPQ_FORGE_TOKEN to a token with write access",
                403,
            )
        await self._check_label(label)

    async def default_branch(self) -> str:
        return (await self._repository()).default_branch

    async def branch_commit(self, branch: str) -> str | None:
        """None if there is no such branch."""
        path = f"{self._path}/branches/{quote(branch, safe='')}"
        found = await self._api.find(path, BranchTipPayload)
        return (found.commit.sha or found.commit.id) if found else None

    async def has_write_access(self, user: str) -> bool:
        if user not in self._writers:
            self._writers[user] = await self._look_up_write_access(user)
        return self._writers[user]

    async def tickets(self, label: str) -> list[Ticket]:
        """The open tickets with the label, oldest first."""
        await self._check_label(label)
        query = {"state": "open", **self._ONLY_TICKETS, **self._PAGE_SIZE}
        if "," not in label:  # A comma would separate two labels.
            query["labels"] = label
        issues = await self._api.every(f"{self._path}/issues", IssuePayload, query)
        found = {it.number: it.as_ticket() for it in issues if it.pull_request is None}
        # Gitea ignores a label that it does not know, and then lists every ticket.
        labelled = (ticket for ticket in found.values() if ticket.has_label(label))
        return sorted(labelled, key=lambda ticket: (ticket.created_at, ticket.number))

    async def ticket(self, number: int) -> Ticket | None:
        """None if the ticket was deleted, or moved to another repository."""
        # This raises if the token has lost the whole repository, which also answers 404.
        home = (await self._repository()).html_url
        issue = await self._api.find(f"{self._path}/issues/{number:d}", IssuePayload)
        if issue is None or issue.pull_request is not None:
            return None
        return issue.as_ticket() if issue.html_url.startswith(f"{home}/") else None

    async def discussion(self, number: int) -> list[ForgeComment]:
        """The comments by people with write access, oldest first, without acpq's own."""
        return await self._trusted(each.as_comment() for each in await self._comments(number))

    async def is_edited_after_label(self, ticket: Ticket, label: str) -> bool:
        """Whether a stranger may have written the ticket's text after it was given the label.

        Only a ticket's author and people with write access can edit the ticket.
        """
        if await self.has_write_access(ticket.author):
            return False
        return await self._is_edited_by_author(ticket, label)

    async def pull_request(self, branch: str) -> PullRequest | None:
        """The branch's open pull request, or else its newest. A fork's never counts."""
        return self._by_branch(await self._pulls_from(branch, None)).get(branch)

    async def pull_requests(
        self, branches: Iterable[str], since: datetime | None = None
    ) -> dict[str, PullRequest]:
        """`pull_request` for many branches. None of them had a pull request before `since`."""
        wanted = set(branches)
        pulls: list[PullPayload] = []
        # Both forges list the newest first.
        query: Query | None = {"state": "all", **self._PAGE_SIZE}
        for _ in wanted:
            assert query is not None
            page, query = await self._api.page(f"{self._path}/pulls", PullPayload, query)
            pulls += page
            if query is None or (since and page[-1].created_at < since):
                break
        else:  # The history is so long that asking for each branch takes fewer requests.
            for branch in wanted - self._by_branch(pulls).keys():
                pulls += await self._pulls_from(branch, None)
        return {name: pull for name, pull in self._by_branch(pulls).items() if name in wanted}

    async def open_pull_request(
        self, branch: str, *, base: str, title: str, body: str, is_draft: bool = False
    ) -> PullRequest:
        """If the branch has a pull request in any state, that one is returned unchanged."""
        if existing := self._by_branch(await self._pulls_from(branch, base)).get(branch):
            return existing
        title = one_line(well_formed(title), _TITLE_CHARACTERS)
        fields = {"head": branch, "base": base, "body": _fitted(body)}
        try:
            pull = await self._api.write(
                "POST", f"{self._path}/pulls", PullPayload, fields | self._titled(title, is_draft)
            )
        except ForgeError:
            # Another process may have been first, or only the answer was lost.
            if existing := self._by_branch(await self._pulls_from(branch, base)).get(branch):
                return existing
            raise
        return pull.as_pull_request(branch)

    async def update_pull_request(
        self, number: int, *, body: str | None = None, is_draft: bool | None = None
    ) -> PullRequest:
        path = f"{self._path}/pulls/{number:d}"
        if body is None:
            pull = await self._api.get(path, PullPayload)
        else:
            pull = await self._api.write("PATCH", path, PullPayload, {"body": _fitted(body)})
        if is_draft is not None and is_draft != pull.draft:
            pull = await self._set_draft(pull, is_draft)
        return pull.as_pull_request(self._branch_of(pull))

    async def has_commented(self, number: int, key: str) -> bool:
        return bool(await self._marked_comments(number, key))

    async def comment_once(self, number: int, key: str, text: str) -> bool:
        """Comment on a ticket or a pull request, unless a comment with this key is there."""
        if await self.has_commented(number, key):
            return False
        path, body = (
            f"{self._path}/issues/{number:d}/comments",
            f"{_marker(key)}\n\n{_fitted(text)}",
        )
        try:
            posted = await self._api.write("POST", path, CommentPayload, {"body": body})
        except ForgeUnreachableError:
            if await self.has_commented(number, key):  # Only the answer was lost.
                return True
            raise
        # If two processes commented at the same moment, the later one takes its comment back.
        with suppress(ForgeError):
            if any(other < posted.id for other in await self._marked_comments(number, key)):
                url = f"{self._api.url}{self._path}/issues/comments/{posted.id}"
                await self._api.request("DELETE", url)
                return False
        return True

    async def own_comments(self, number: int) -> list[ForgeComment]:
        """What `comment_once` has posted, on any machine. A stranger's copy does not count."""
        return [
            each.as_comment()
            for each in await self._comments(number)
            if is_own_comment(each.body or "")
            and (each.is_by_app or await self.has_write_access(each.author))
        ]

    async def edit_comment(self, comment_id: str, body: str) -> None:
        """One of `own_comments`. It may be gone already."""
        await self._change_comment("PATCH", comment_id, {"body": body})

    async def delete_comment(self, comment_id: str) -> None:
        """One of `own_comments`. It may be gone already."""
        await self._change_comment("DELETE", comment_id, None)

    async def _change_comment(self, method: str, comment_id: str, fields: object) -> None:
        number = int(comment_id.removeprefix("comment-"))
        url = f"{self._api.url}{self._path}/issues/comments/{number}"
        try:
            await self._api.request(method, url, body=fields)
        except ForgeRefusedError as error:
            if error.status != 404:
                raise

    async def feedback(self, number: int) -> list[ForgeComment]:
        """What people with write access have said on a pull request, oldest first."""
        path = f"{self._path}/pulls/{number:d}"
        reviews = await self._api.every(f"{path}/reviews", ReviewPayload, self._PAGE_SIZE)
        submitted = [review for review in reviews if review.state != "PENDING"]
        return await self._trusted(
            [
                *(each.as_comment() for each in await self._comments(number)),
                *filter(None, (review.as_comment() for review in submitted)),
                *await self._inline_comments(path, submitted),
            ]
        )

    async def _repository(self) -> RepositoryPayload:
        if self._known_repository is None:
            self._known_repository = await self._api.get(self._path, RepositoryPayload)
        return self._known_repository

    async def _check_label(self, label: str) -> None:
        names = [each.name for each in await self._labels(label)]
        if label.casefold() not in map(str.casefold, names):
            hint = self._api.printable(suggest(label, names))
            raise UsageError(f"{self.address.url} has no label {label!r}; {hint}")

    async def _labels(self, wanted: str) -> list[LabelPayload]:
        """The repository's labels. The search may end once it has found `wanted`."""
        return await self._api.every(f"{self._path}/labels", LabelPayload, self._PAGE_SIZE)

    async def _look_up_write_access(self, user: str) -> bool:
        path = f"{self._path}/collaborators/{quote(user, safe='')}/permission"
        found = await self._api.find(path, PermissionPayload)
        return found is not None and found.may_write

    async def _comments(self, number: int) -> list[CommentPayload]:
        path = f"{self._path}/issues/{number:d}/comments"
        return await self._api.every(path, CommentPayload, self._PAGE_SIZE)

    async def _marked_comments(self, number: int, key: str) -> list[int]:
        """An app, as in CI, has no write access of its own, but only an owner can install one."""
        return [
            each.id
            for each in await self._comments(number)
            if (each.body or "").startswith(_marker(key))
            and (each.is_by_app or await self.has_write_access(each.author))
        ]

    async def _trusted(self, comments: Iterable[ForgeComment]) -> list[ForgeComment]:
        kept = {
            each.id: each
            for each in comments
            if each.body.strip()
            and not is_own_comment(each.body)
            and await self.has_write_access(each.author)
        }
        return sorted(kept.values(), key=lambda comment: comment.created_at)

    def _by_branch(self, pulls: Iterable[PullPayload]) -> dict[str, PullRequest]:
        own = (pull for pull in pulls if not pull.is_from_fork)
        best_last = sorted(own, key=lambda pull: (pull.state == "open", pull.number))
        return {self._branch_of(it): it.as_pull_request(self._branch_of(it)) for it in best_last}

    @abstractmethod
    def _branch_of(self, pull: PullPayload) -> str: ...

    @abstractmethod
    async def _pulls_from(self, branch: str, base: str | None) -> list[PullPayload]:
        """The branch's pull requests. Those of other branches may be among them."""

    @abstractmethod
    def _titled(self, title: str, is_draft: bool) -> dict[str, str | bool]: ...

    @abstractmethod
    async def _set_draft(self, pull: PullPayload, is_draft: bool) -> PullPayload: ...

    @abstractmethod
    async def _inline_comments(
        self, pull_path: str, reviews: list[ReviewPayload]
    ) -> list[ForgeComment]: ...

    @abstractmethod
    async def _is_edited_by_author(self, ticket: Ticket, label: str) -> bool: ...


def is_own_comment(body: str) -> bool:
    return body.startswith(_MARKER)


def _marker(key: str) -> str:
    return f"{_MARKER}{sha256(well_formed(key).encode()).hexdigest()[:24]} -->"


def _fitted(text: str) -> str:
    """Cut from the middle, since either end may say which ticket is closed."""
    text, half = well_formed(text), _BODY_CHARACTERS // 2
    return text if len(text) <= _BODY_CHARACTERS else f"{text[:half]}\n…\n{text[-half:]}"
