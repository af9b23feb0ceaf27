"""What is particular to GitHub and GitHub Enterprise."""

from datetime import datetime
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from acpq.errors import ForgeRefusedError, ForgeUnreachableError
from acpq.forge.api import Query
from acpq.forge.base import Forge
from acpq.forge.payloads import (
    CommentPayload,
    LabelPayload,
    PullPayload,
    ReviewPayload,
    UserPayload,
)
from acpq.forge.values import ForgeComment, Ticket

# The REST API can neither tell when a body was edited nor change whether a pull request is a draft.
LAST_EDIT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) {
    issue(number: $number) { lastEditedAt editor { login } }
  }
}"""
MARK_DRAFT = """mutation($id: ID!) {
  convertPullRequestToDraft(input: {pullRequestId: $id}) { clientMutationId }
}"""
MARK_READY = """mutation($id: ID!) {
  markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId }
}"""


class IssueEventPayload(Struct):
    event: str
    created_at: datetime
    actor: UserPayload | None = None
    label: LabelPayload | None = None


class LastEditPayload(Struct, rename="camel"):
    last_edited_at: datetime | None
    editor: UserPayload | None


class GraphqlErrorPayload(Struct):
    message: str
    type: str = ""


class GraphqlPayload(Struct):
    data: Any = None
    errors: tuple[GraphqlErrorPayload, ...] = ()


class GitHubForge(Forge):
    _PAGE_SIZE: ClassVar[Query] = {"per_page": 100}
    _ONLY_TICKETS: ClassVar[Query] = {}  # GitHub cannot leave out pull requests.

    def _branch_of(self, pull: PullPayload) -> str:
        return pull.head.ref

    async def _pulls_from(self, branch: str, base: str | None) -> list[PullPayload]:
        # After a transfer, origin may still name the earlier owner.
        owner = (await self._repository()).html_url.split("/")[-2]
        query = {"state": "all", "head": f"{owner}:{branch}", **self._PAGE_SIZE}
        return await self._api.every(f"{self._path}/pulls", PullPayload, query)

    def _titled(self, title: str, is_draft: bool) -> dict[str, str | bool]:
        return {"title": title, "draft": is_draft}

    async def _set_draft(self, pull: PullPayload, is_draft: bool) -> PullPayload:
        await self._graphql(MARK_DRAFT if is_draft else MARK_READY, id=pull.node_id)
        return msgspec.structs.replace(pull, draft=is_draft)

    async def _inline_comments(
        self, pull_path: str, reviews: list[ReviewPayload]
    ) -> list[ForgeComment]:
        submitted = {None, *(review.id for review in reviews)}
        comments = await self._api.every(f"{pull_path}/comments", CommentPayload, self._PAGE_SIZE)
        return [
            each.as_comment("inline", each.line or each.original_line)
            for each in comments
            if each.pull_request_review_id in submitted
        ]

    async def _is_edited_by_author(self, ticket: Ticket, label: str) -> bool:
        path = f"{self._path}/issues/{ticket.number}/events"
        events = await self._api.every(path, IssueEventPayload, self._PAGE_SIZE)
        labelled = [
            each.created_at
            for each in events
            if each.event == "labeled"
            and each.label
            and each.label.name.casefold() == label.casefold()
            # An issue template lets a stranger open a ticket that already has the label.
            and each.actor
            and each.actor.login != ticket.author
        ]
        if not labelled:
            return True
        where = {"owner": self.address.owner, "name": self.address.name, "number": ticket.number}
        data = await self._graphql(LAST_EDIT, **where)
        edit = msgspec.convert(data["repository"]["issue"], LastEditPayload)
        changes = [(each.created_at, each.actor) for each in events if each.event == "renamed"]
        if edit.last_edited_at:
            changes.append((edit.last_edited_at, edit.editor))
        for time, user in changes:
            if time >= max(labelled) and not (user and await self.has_write_access(user.login)):
                return True
        return False

    async def _graphql(self, query: str, **variables: object) -> Any:
        url = f"{self._api.url.removesuffix('/v3')}/graphql"
        reply = await self._api.query(url, GraphqlPayload, {"query": query, "variables": variables})
        if not reply.errors:
            return reply.data
        reason = self._api.printable(reply.errors[0].message)
        if reply.errors[0].type == "RATE_LIMITED":
            raise ForgeUnreachableError(f"GitHub says: {reason}; try again later")
        raise ForgeRefusedError(
            f"GitHub refused a request: {reason}; mend that, and try again", 422
        )
