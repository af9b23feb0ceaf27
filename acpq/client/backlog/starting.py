"""From a caller's keywords to a backlog's loop. All is checked before any agent is paid."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

import acpq.backlog
from acpq.backlog.folders import survey_folder
from acpq.backlog.poll import POLL_COMMAND
from acpq.client.backlog.handle import BacklogHandle
from acpq.client.backlog.options import BACKLOG_OPTIONS, OWN_BACKLOG_OPTIONS, BacklogOptions
from acpq.client.connection import ClientConnection
from acpq.client.loops.options import LoopDefinition, LoopOptions, prepare
from acpq.client.loops.registry import Loops, define_prepared, reserve_loop_id
from acpq.client.options import agent_of, settings_for
from acpq.client.places import locate
from acpq.config.home import expanded
from acpq.config.option_spec import checked
from acpq.config.settings import load_settings
from acpq.errors import GitError, NotFoundError, UsageError
from acpq.git.identity import check_identity
from acpq.git.remotes import run_without_token
from acpq.git.repository import Repository, error_text, printable
from acpq.git.snapshots import in_thread
from acpq.rules.triggers import TRIGGERS
from acpq.util.ids import derived_id, new_id
from acpq.util.text import inert, one_line
from acpq.wire.backlog import BacklogSpec, ForgeLabel
from acpq.wire.options import PermissionOptions, Policy

TICKET_FLOW = Path(acpq.backlog.__file__).with_name("flow.py")

_REPAIRS = 3
_READING_KINDS = {"read", "search", "fetch", "think"}
_LONGEST_NAME = 100
_UNFIT = {
    "each": "a backlog finds its own tickets",
    "each_key": "a backlog finds its own tickets",
    "session": "each ticket has a conversation of its own",
    "ship": "each ticket starts from the forge's newest commit, which --repo fetches",
}


class _TicketSource(NamedTuple):
    spec: BacklogSpec
    loop_name: str
    base: str


async def start_backlog(link: ClientConnection, keywords: BacklogOptions) -> BacklogHandle:
    # A loop takes a flow or a preset. Here the preset does a step of the flow.
    given = checked(BACKLOG_OPTIONS, {**keywords, "flow": None})
    _check(given)
    here, variables = locate(link.home, given).here, given.get("env") or os.environ
    if _is_here(given):
        await in_thread(lambda: check_identity(Repository.around(here, variables)))
    if "folder" in given:
        source = await in_thread(partial(_folder_source, given, here, variables))
    else:
        source = await _forge_source(given, here, variables)
    options = _loop_options(link, given, source, here) | {
        "flow": keywords.get("flow") or TICKET_FLOW
    }
    definition = prepare(link, None, cast(LoopOptions, options))
    loops, name = Loops(link), definition.plan.name
    if given.get("dry_run"):
        loop = None
        with suppress(NotFoundError):
            loop = await loops.get(name)
        spec = replace(source.spec, loop=loop.loop_id if loop else "")
        return BacklogHandle(loop, spec, here, variables, is_dry_run=True)
    _check_may_edit(definition.plan.spec.options.permissions)
    spec = replace(source.spec, loop=await reserve_loop_id(loops, name))
    loop = await define_prepared(loops, _with_backlog(definition, spec))
    return BacklogHandle(loop, spec, here, variables, is_dry_run=False)


def _check(given: dict[str, Any]) -> None:
    for name, row in OWN_BACKLOG_OPTIONS.items():
        value = given.get(name)
        if value is not None and (row.kind is str or name == "folder"):
            text = os.fspath(value) if isinstance(value, os.PathLike) else value
            if not isinstance(text, str) or not text.strip() or "\0" in text:
                raise row.refusal(value, "give a value, or leave the flag out")
    if not given.keys() & {"label", "folder"}:
        raise UsageError("the backlog has no tickets; give --label LABEL, or --from DIR")
    for name, reason in _UNFIT.items():
        if given.get(name):
            raise UsageError(f"{reason}; leave out {BACKLOG_OPTIONS[name].flag}")
    if given.get("settings") and "preset" not in given:
        raise UsageError("only a preset has settings and iterations; add --preset")
    if not isinstance(given.get("preset", ""), str):
        raise UsageError("a backlog takes one preset; for several, write a flow")
    if not isinstance(given.get("input", {}), Mapping):
        raise UsageError("a backlog's input is added to its flags; give a JSON object")


def _folder_source(
    given: dict[str, Any], here: Path, variables: Mapping[str, str]
) -> _TicketSource:
    folder, repository = expanded(given["folder"]).resolve(), Repository.around(here, variables)
    if printable(str(folder)) != str(folder):
        raise UsageError(f"the path {printable(str(folder))} is not UTF-8; rename the folder")
    repository.head()
    if not survey_folder(folder, repository, {}) and not _has_schedule(given):
        raise UsageError(f"{folder} has no tickets; put a Markdown file there for each")
    name = f"{inert(one_line(folder.name, 60))}-{derived_id(str(repository.root), str(folder))[:6]}"
    return _TicketSource(BacklogSpec("", new_id(), folder=str(folder)), name, "HEAD")


async def _forge_source(
    given: dict[str, Any], here: Path, variables: Mapping[str, str]
) -> _TicketSource:
    from acpq.backlog.notes import CLAIM_RENEWAL
    from acpq.forge import find_forge, forge_token, open_forge

    origin, _, ref = given.get("repo", "").partition("#")
    origin = origin or await in_thread(partial(_origin_url, here, variables))
    address, label = find_forge(origin, given.get("forge"), given.get("forge_url")), given["label"]
    async with open_forge(address, forge_token(variables)) as forge:
        await forge.check(label)
        base = given.get("base", ref).removeprefix("origin/") or await forge.default_branch()
        if await forge.branch_commit(base) is None:
            raise UsageError(f"{address.url} has no branch {base!r} for pull requests to go into")
    if _is_here(given) and not origin.startswith(("http://", "https://")):
        await in_thread(partial(_check_ssh_access, here, variables))
    found = ForgeLabel(address.kind, address.server, address.owner, address.name, label, base)
    name = inert(one_line(f"{address.url.partition('://')[2]}:{label}".casefold(), 1000))
    if len(name) > _LONGEST_NAME:
        name = f"{derived_id(name)}:{name[-80:]}"
    spec = BacklogSpec("", new_id(), found, renewal=CLAIM_RENEWAL.total_seconds())
    return _TicketSource(spec, name, "" if ref else f"origin/{base}")


def _origin_url(here: Path, variables: Mapping[str, str]) -> str:
    repository = Repository.around(here, variables)
    if not (url := repository.text("config", "--default=", "--get", "remote.origin.url")):
        raise UsageError(f"{repository.root} has no remote named origin; add it, or use --from")
    return repository.text("remote", "get-url", "origin") if "/" not in url else url


def _check_ssh_access(here: Path, variables: Mapping[str, str]) -> None:
    """A run would take a missing key for an outage, and wait."""
    done = run_without_token(Repository.around(here, variables), "ls-remote", "origin", "HEAD")
    if done.returncode:
        raise GitError(f"git cannot reach origin: {error_text(done)}; check your ssh key")


def _is_here(given: dict[str, Any]) -> bool:
    return not given.keys() & {"pool", "workspace", "repo"}


def _has_schedule(given: dict[str, Any]) -> bool:
    return any(given.get(tag) not in (None, False) for tag in TRIGGERS)


def _loop_options(
    link: ClientConnection, given: dict[str, Any], source: _TicketSource, here: Path
) -> dict[str, Any]:
    own = {*OWN_BACKLOG_OPTIONS, "preset", "settings"}
    options = {name: value for name, value in given.items() if name not in own}
    reviewer = given.get("review_with")
    options["input"] = {
        **given.get("input", {}),
        "check": given.get("check") or _usual_check(link, here),
        "repairs": given.get("repairs", _REPAIRS),
        "review_with": reviewer and agent_of(reviewer, settings_for(link, here)),
        "ask": bool(given.get("ask")),
        "preset": given.get("preset"),
    }
    if preset := given.get("preset"):
        options["node_preset"] = {**given.get("node_preset", {}), "role_loop": preset}
        settings = {name: _as_typed(value) for name, value in given.get("settings", {}).items()}
        options["node_setting"] = {**given.get("node_setting", {}), **settings} or None
    if not _has_schedule(given):
        options["once"] = True
    # With a base, the user's uncommitted changes stay out of the worktrees.
    base = source.base if source.spec.forge else given.get("base", source.base)
    return {
        "name": source.loop_name,
        **options,
        "each": POLL_COMMAND,
        "worktree": "repo" not in given or None,
        "base": base or None,
    }


def _as_typed(value: object) -> str:
    """A preset's setting as a person would type it after `--set`."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _usual_check(link: ClientConnection, here: Path) -> str | None:
    loaded = load_settings(link.home, here)
    if "check" in loaded.untrusted:  # Going on without it would open untested pull requests.
        raise UsageError(
            f"the check in {loaded.project_file} is not trusted; read it, then run "
            "`acpq config trust`, or give --check"
        )
    return loaded.settings.check


def _check_may_edit(permissions: PermissionOptions) -> None:
    policy = permissions.policy or Policy()
    kinds = {
        rule.partition(":")[0].strip().lower() for rule in policy.auto_approve + policy.escalate
    }
    waits = permissions.mode == "approve-reads" and permissions.unattended == "wait"
    by_default = permissions.mode == "approve-all" or waits
    if policy.default_action:
        by_default = policy.default_action != "deny"
    if "edit" in policy.auto_deny or not (by_default or kinds - _READING_KINDS):
        raise UsageError(
            "the agent could not edit any file; give --approve-all, or a --policy that allows edits"
        )


def _with_backlog(definition: LoopDefinition, backlog: BacklogSpec) -> LoopDefinition:
    spec = definition.plan.spec
    spec = replace(spec, options=replace(spec.options, backlog=backlog))
    return definition._replace(plan=replace(definition.plan, spec=spec))
