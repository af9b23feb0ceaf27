"""The Python interface of `acpq.forge`. Signatures and fields come from the code."""

import inspect
from collections.abc import Iterator
from typing import Any

import acpq.forge
from acpq.forge import Forge, ForgeAddress, ForgeComment, PullRequest, Ticket
from manual.reference.markdown import code, require_same, table

_FUNCTIONS = {
    "find_forge": "A `ForgeAddress`, which holds no secret. `url` and `git_url` are the "
    "repository's addresses.",
    "open_forge": "A `Forge`, for `async with`. It remembers who may write until the block ends. "
    "The token defaults to `forge_token()`.",
    "forge_token": "[The token](forges.md#the-token) from the environment.",
    "git_credentials": "The variables to add to git's environment. They hold the token.",
}
_METHODS = {
    "check": "Raises unless the token may push and the label exists. "
    "An unknown label is a `UsageError`.",
    "default_branch": "The name of the default branch.",
    "has_write_access": "Whether the user may write to the repository.",
    "tickets": "The open tickets with the label, oldest first.",
    "ticket": "A `Ticket`, or `None` if it was deleted or moved.",
    "is_edited_after_label": "Whether a stranger [edited the ticket](forges.md#who-is-listened-to) "
    "after it was labelled.",
    "discussion": "The comments that count on a ticket, oldest first.",
    "feedback": "The comments that count on a pull request, oldest first.",
    "comment_once": "Comments unless a comment with this key is there, and says whether it did.",
    "has_commented": "Whether a comment with this key is there.",
    "own_comments": "What `comment_once` has posted, on any machine.",
    "edit_comment": "Replaces the body of one of `own_comments`, marker included.",
    "delete_comment": "Deletes one of `own_comments`.",
    "branch_commit": "The branch's commit, or `None`.",
    "pull_request": "The branch's `PullRequest` in any state, or `None`. A fork's never counts. "
    "On Gitea, a closed one is found only if its base is the default branch.",
    "pull_requests": "The same for many branches, from one listing that goes back to `since`.",
    "open_pull_request": "Opens a pull request. If the branch has one in any state, that one is "
    "returned unchanged.",
    "update_pull_request": "Changes the body or the draft state. "
    "On Gitea, a draft's title begins with `WIP:`.",
}
_TYPES: dict[Any, str] = {
    ForgeAddress: "",
    Ticket: "",
    PullRequest: "`state` is `open`, `merged` or `closed`.",
    ForgeComment: "`path` and `line` are set for a comment on a line of a diff.",
}


def blocks() -> Iterator[str]:
    yield "# The forge interface"
    yield "Import these from `acpq.forge`. [Forges](forges.md#from-python) has an example."
    exports = {name: getattr(acpq.forge, name) for name in acpq.forge.__all__}
    yield "## Functions"
    yield _function_table(exports, _FUNCTIONS)
    yield "## Methods of a Forge"
    yield "Each is a coroutine. `forge.address` is the `ForgeAddress`."
    yield _function_table(dict(vars(Forge)), _METHODS)
    yield "## Types"
    rows = [(code(it.__name__), code(*it.__struct_fields__), note) for it, note in _TYPES.items()]
    yield table(("Type", "Fields", "Notes"), rows)


def _function_table(members: dict[str, Any], meanings: dict[str, str]) -> str:
    public = [name for name, it in members.items() if inspect.isfunction(it) and name[0] != "_"]
    require_same("forge functions", public, meanings)
    rows = [(code(name + _signature(members[name])), text) for name, text in meanings.items()]
    return table(("Call", "Gives or does"), rows)


def _signature(function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))
