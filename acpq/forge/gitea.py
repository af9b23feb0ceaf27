"""What is particular to Gitea and Forgejo."""

import re
from contextlib import suppress
from datetime import datetime
from typing import ClassVar
from urllib.parse import quote

from msgspec import Struct

from acpq.errors import ForgeRefusedError
from acpq.forge.api import Query
from acpq.forge.base import Forge, is_own_comment
from acpq.forge.payloads import (
    AuthoredPayload,
    CommentPayload,
    LabelPayload,
    PullPayload,
    ReviewPayload,
    UserPayload,
)
from acpq.forge.values import ForgeComment, Ticket

# A draft is a pull request whose title has one of these prefixes.
_DRAFT_PREFIX = re.compile(r"(?i)^((WIP:|\[WIP\])\s*)+")
_LABEL_ADDED = "1"


class TimelinePayload(AuthoredPayload, kw_only=True):
    type: str
    body: str = ""
    created_at: datetime
    label: LabelPayload | None = None


class TeamPayload(Struct):
    name: str
    permission: str
    units_map: dict[str, str] | None = None

    @property
    def may_push(self) -> bool:
        levels = {self.permission, (self.units_map or {}).get("repo.code")}
        return (
            bool(levels & {"admin", "owner"}) or (self.units_map or {}).get("repo.code") == "write"
        )


class GiteaForge(Forge):
    _PAGE_SIZE: ClassVar[Query] = {"limit": 50}
    _ONLY_TICKETS: ClassVar[Query] = {"type": "issues"}
    _known_assignees: frozenset[str] | None = None

    async def check(self, label: str) -> None:
        await super().check(label)
        await self.has_write_access(self.address.owner)  # Raises if the token cannot find out.

    async def _labels(self, wanted: str) -> list[LabelPayload]:
        labels = await super()._labels(wanted)
        if all(label.name != wanted for label in labels):
            with suppress(ForgeRefusedError):  # The owner may be a person.
                path = f"/orgs/{quote(self.address.owner)}/labels"
                labels += await self._api.every(path, LabelPayload, self._PAGE_SIZE)
        return labels

    async def _look_up_write_access(self, user: str) -> bool:
        """Gitea tells another user's permission only to an administrator of the repository."""
        if (access := (await self._repository()).permissions) and access.admin:
            return await super()._look_up_write_access(user)
        if self._known_assignees is None:
            await self._refuse_reading_teams()
            assignees = await self._api.every(f"{self._path}/assignees", UserPayload, {})
            self._known_assignees = frozenset(each.login for each in assignees)
        return user in self._known_assignees

    async def _refuse_reading_teams(self) -> None:
        """Those who can be assigned are those who may write, and the members of any team."""
        try:
            teams = await self._api.every(f"{self._path}/teams", TeamPayload, {})
        except ForgeRefusedError as error:
            if error.status == 405:  # The owner is a person.
                return
            raise
        if readers := [team.name for team in teams if not team.may_push]:
            raise ForgeRefusedError(
                f"Gitea does not tell this token who may write to {self.address.url}, where the "
                f"team {readers[0]!r} may not; make its user an administrator of the repository",
                403,
            )

    def _branch_of(self, pull: PullPayload) -> str:
        """Once the branch is deleted, `ref` is refs/pull/N/head."""
        return pull.head.label or ""

    async def _pulls_from(self, branch: str, base: str | None) -> list[PullPayload]:
        """Gitea cannot list by branch. It can find the first pull request between two branches."""
        base = quote(base or await self.default_branch(), safe="")
        first = await self._api.find(f"{self._path}/pulls/{base}/{quote(branch)}", PullPayload)
        if first and first.state == "open":
            return [first]
        query = {"state": "open", **self._PAGE_SIZE}
        still_open = await self._api.every(f"{self._path}/pulls", PullPayload, query)
        return [first, *still_open] if first else still_open

    def _titled(self, title: str, is_draft: bool) -> dict[str, str | bool]:
        return {
            "title": ("WIP: " if is_draft else "") + (_DRAFT_PREFIX.sub("", title) or "Untitled")
        }

    async def _set_draft(self, pull: PullPayload, is_draft: bool) -> PullPayload:
        path = f"{self._path}/pulls/{pull.number}"
        return await self._api.write("PATCH", path, PullPayload, self._titled(pull.title, is_draft))

    async def _inline_comments(
        self, pull_path: str, reviews: list[ReviewPayload]
    ) -> list[ForgeComment]:
        return [
            # Gitea's positions are line numbers, in the new file or else in the old one.
            each.as_comment("inline", each.position or each.original_position)
            for review in reviews
            if review.comments_count and await self.has_write_access(review.author)
            for each in await self._api.every(
                f"{pull_path}/reviews/{review.id}/comments", CommentPayload, {}
            )
        ]

    async def _is_edited_by_author(self, ticket: Ticket, label: str) -> bool:
        """Gitea tells only when a ticket last changed in any way, which a comment does too.

        So the text counts as seen if the last change is a label or a comment by a writer.
        """
        path = f"{self._path}/issues/{ticket.number}/timeline"
        seen_at, is_labelled = ticket.created_at, False
        for each in await self._api.every(path, TimelinePayload, {}):
            is_comment = each.type == "comment" and not is_own_comment(each.body)
            if each.type == "change_title" and not await self.has_write_access(each.author):
                is_labelled = False
            elif (is_comment or each.type == "label") and await self.has_write_access(each.author):
                seen_at = max(seen_at, each.created_at)
                if each.label and each.label.name.casefold() == label.casefold():
                    is_labelled = each.body == _LABEL_ADDED
        # Gitea reads its clock separately for an event and for its ticket, in whole seconds.
        return not is_labelled or (ticket.updated_at - seen_at).total_seconds() > 1
