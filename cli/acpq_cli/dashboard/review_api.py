"""The routes of the Review view."""

from collections import defaultdict
from typing import Literal

import anyio
import anyio.to_thread
from msgspec.structs import replace
from starlette.requests import Request

from acpq.errors import AcpqError, ConflictError, NotFoundError, UsageError
from acpq.history.changes import Change
from acpq.util.text import counted, one_line
from acpq_cli.dashboard.api import Count, RequestBody, RouteHandler, read_body, read_query
from acpq_cli.dashboard.markdown import markdown_tree, text_of
from acpq_cli.dashboard.patches import FilePatch, split_patch
from acpq_cli.dashboard.reconnecting import ReconnectingClient
from acpq_cli.dashboard.repeats import FirstAnswers

_KEPT_PATCHES = 4
_EXCERPT = 300
_CHANGED = "nothing was done, for the change is no longer the one that was shown; look at it again"


class ChangesQuery(RequestBody):
    run: str | None = None


class ShownChange(RequestBody):
    run: str
    id: str
    revision: str


class LinesQuery(ShownChange):
    file: Count
    start: Count = 0


class DecisionRequest(ShownChange):
    action: Literal["apply", "push", "ask", "discard", "answer"]
    text: str = ""  # the commit's message, the prompt, or the checkpoint's answer
    branch: str = ""


class ReviewApi:
    def __init__(self, connection: ReconnectingClient) -> None:
        self._connection = connection
        self._patches: dict[str, list[FilePatch]] = {}  # by revision
        # By revision. Only the patch tells a rename from one file removed and another added.
        self._file_counts: dict[str, int] = {}
        self._deciding: dict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._first_answers = FirstAnswers()

    def handlers(self) -> dict[str, RouteHandler]:
        return {
            "GET /api/changes": self._list,
            "GET /api/changes/files": self._files,
            "GET /api/changes/lines": self._lines,
            "POST /api/changes": lambda request: self._first_answers.once(
                request, lambda: self._decide(request)
            ),
        }

    async def _list(self, request: Request) -> object:
        """The page asks for this often, so whatever is long is left to `_files`."""
        changes = await self._connection.client.changes(read_query(request, ChangesQuery).run)
        return [
            {
                "change": replace(
                    change,
                    files=[],
                    summary=one_line(text_of(markdown_tree(change.summary[:_EXCERPT]))),
                    approval=change.approval and replace(change.approval, summary=None),
                ),
                "fileCount": self._file_counts.get(change.revision, len(change.files)),
            }
            for change in changes
        ]

    async def _files(self, request: Request) -> object:
        shown = read_query(request, ShownChange)
        change, files = await self._current(shown), await self._patch(shown)
        asked = change.approval.summary if change.approval else None
        # A ticket's checkpoint ends with the diff, which the page shows anyway.
        question = asked.partition("diff --git ")[0] if isinstance(asked, str) else asked
        return {
            "summary": await anyio.to_thread.run_sync(markdown_tree, change.summary),
            "question": question,
            "isQuestionWhole": question == asked,
            "files": [file.summary for file in files],
        }

    async def _lines(self, request: Request) -> object:
        query = read_query(request, LinesQuery)
        if query.file >= len(files := await self._patch(query)):
            raise NotFoundError(f"the change has no file {query.file}; reload")
        return await anyio.to_thread.run_sync(files[query.file].page, query.start)

    async def _patch(self, shown: ShownChange) -> list[FilePatch]:
        if (files := self._patches.get(shown.revision)) is None:
            change = await self._current(shown)
            (diff,) = await (await self._connection.client.run(change.run_id)).diff(
                change.item or ""
            )
            await self._current(shown)  # A run under way may have stored another step meanwhile.
            files = await anyio.to_thread.run_sync(split_patch, diff.patch)
            self._patches[shown.revision], self._file_counts[shown.revision] = files, len(files)
            if len(self._patches) > _KEPT_PATCHES:
                del self._patches[next(iter(self._patches))]
        return files

    async def _current(self, shown: ShownChange) -> Change:
        for change in await self._connection.client.changes(shown.run):
            if (change.id, change.revision) == (shown.id, shown.revision):
                return change
        raise AcpqError(_CHANGED)

    async def _decide(self, request: Request) -> object:
        decision = await read_body(request, DecisionRequest)
        if "\0" in decision.text + decision.branch:
            raise UsageError("the text holds a NUL character; take it out")
        async with self._deciding[decision.id]:
            try:
                return {"said": await self._carry_out(await self._current(decision), decision)}
            except ConflictError as conflict:
                return {"conflicts": conflict.files}

    async def _carry_out(self, change: Change, decision: DecisionRequest) -> str:
        client = self._connection.client
        # An empty item is the run's own worktree. No item at all would take in the forks' too.
        item = change.item or ""
        if decision.action == "answer":
            if change.approval is None:
                raise UsageError("the change waits at no checkpoint; reload")
            await client.approvals.answer_text(change.approval, decision.text)
            return f"answered {one_line(decision.text, 80)}"
        # Only then can the diff not change between the look at its revision and the action.
        if not (await (await client.run(change.latest_run_id)).summary()).is_final:
            raise UsageError(f"the run {change.latest_run_id} has not ended; wait for it")
        run = await client.run(change.run_id)
        match decision.action:
            case "apply":
                applied = await run.apply(item)
                if not applied.files:
                    return f"the files in {applied.directory} have these changes already"
                return f"applied {counted(len(applied.files), 'file')} in {applied.directory}"
            case "push":
                branch, message = decision.branch.strip() or None, decision.text.strip() or None
                pushed = await run.push(item, branch=branch, message=message)
                if not pushed.is_new:
                    return f"the branch {pushed.branch} has these changes already"
                return f"pushed to the branch {pushed.branch}"
            case "discard":
                await run.discard(item)
                return "discarded"
            case "ask":
                if not decision.text.strip():
                    raise UsageError("the request is empty; say what to change")
                await client.continue_run(
                    change.latest_run_id, decision.text, item=change.item, interactive=True
                )
                return "the agent is at work"
