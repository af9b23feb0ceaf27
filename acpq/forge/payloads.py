"""The parts of a forge's replies that acpq reads. Gitea copies most of GitHub's field names."""

from datetime import datetime

from msgspec import Struct

from acpq.forge.values import ForgeComment, PullRequest, Ticket

_GITEA_GHOST, _GITEA_ACTIONS = -1, -2


class UserPayload(Struct):
    login: str
    id: int = 0
    type: str = ""


class AuthoredPayload(Struct, kw_only=True):
    user: UserPayload | None = None
    # Gitea shows what it imported from another forge as written by the user who imported it.
    original_author: str = ""

    @property
    def author(self) -> str:
        is_known = self.user and self.user.id != _GITEA_GHOST and not self.original_author
        return self.user.login if self.user and is_known else ""

    @property
    def is_by_app(self) -> bool:
        return self.user is not None and (self.user.type == "Bot" or self.user.id == _GITEA_ACTIONS)


class LabelPayload(Struct):
    name: str = ""


class AccessPayload(Struct):
    admin: bool = False
    push: bool = False
    pull: bool = False


class RepositoryPayload(Struct):
    id: int
    html_url: str
    default_branch: str
    archived: bool = False
    permissions: AccessPayload | None = None


class PermissionPayload(Struct):
    permission: str

    @property
    def may_write(self) -> bool:
        return self.permission in ("write", "admin", "owner")


class IssuePayload(AuthoredPayload, kw_only=True):
    number: int
    title: str
    body: str | None = None
    html_url: str
    state: str
    labels: list[LabelPayload | str] | None = None
    pull_request: dict[str, object] | None = None
    created_at: datetime
    updated_at: datetime

    def as_ticket(self) -> Ticket:
        return Ticket(
            number=self.number,
            title=self.title,
            body=_text(self.body),
            url=self.html_url,
            author=self.author,
            labels=tuple(it if isinstance(it, str) else it.name for it in self.labels or ()),
            is_open=self.state == "open",
            created_at=self.created_at,
            updated_at=self.updated_at,
        )


class RepositoryIdPayload(Struct):
    id: int


class BranchPayload(Struct):
    ref: str
    sha: str
    label: str | None = None
    repo: RepositoryIdPayload | None = None


class PullPayload(Struct, kw_only=True):
    number: int
    node_id: str = ""
    title: str
    body: str | None = None
    html_url: str
    state: str
    draft: bool = False
    head: BranchPayload
    base: BranchPayload
    created_at: datetime
    updated_at: datetime
    merged_at: datetime | None = None

    @property
    def is_from_fork(self) -> bool:
        return self.head.repo is None or self.head.repo != self.base.repo

    def as_pull_request(self, branch: str) -> PullRequest:
        return PullRequest(
            number=self.number,
            title=self.title,
            body=_text(self.body),
            url=self.html_url,
            branch=branch,
            base=self.base.ref,
            commit=self.head.sha,
            state="open" if self.state == "open" else "merged" if self.merged_at else "closed",
            is_draft=self.draft,
            updated_at=self.updated_at,
        )


class CommentPayload(AuthoredPayload, kw_only=True):
    id: int
    body: str | None = None
    html_url: str
    created_at: datetime
    # The rest is only in a comment on a diff.
    pull_request_review_id: int | None = None
    path: str | None = None
    line: int | None = None
    original_line: int | None = None
    position: int | None = None
    original_position: int | None = None

    def as_comment(self, kind: str = "comment", line: int | None = None) -> ForgeComment:
        return ForgeComment(
            id=f"{kind}-{self.id}",
            author=self.author,
            body=_text(self.body),
            url=self.html_url,
            created_at=self.created_at,
            path=self.path,
            line=line or None,
        )


class ReviewPayload(AuthoredPayload, kw_only=True):
    id: int
    body: str | None = None
    html_url: str
    state: str
    submitted_at: datetime | None = None
    comments_count: int = 0

    def as_comment(self) -> ForgeComment | None:
        """The review's body, if the review asks for something. An approval does not."""
        asks = self.state in ("COMMENT", "COMMENTED", "REQUEST_CHANGES", "CHANGES_REQUESTED")
        if not asks or self.submitted_at is None:
            return None
        return ForgeComment(
            id=f"review-{self.id}",
            author=self.author,
            body=_text(self.body),
            url=self.html_url,
            created_at=self.submitted_at,
        )


def _text(body: str | None) -> str:
    """Browsers submit CRLF."""
    return (body or "").replace("\r\n", "\n")


class BranchCommitPayload(Struct):
    id: str = ""  # Gitea's name for it
    sha: str = ""


class BranchTipPayload(Struct):
    commit: BranchCommitPayload
