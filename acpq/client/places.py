"""From a caller's keywords to the place and the directory of a run."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from acpq.config.home import Home, expanded
from acpq.config.option_spec import checked
from acpq.config.options import PLACE_OPTIONS, RUN_OPTIONS, PlaceOptions
from acpq.config.places import (
    DEFAULT_POOL,
    WORKSPACE_ORIGIN,
    check_base,
    check_name,
    inner_path,
    parse_remote,
)
from acpq.errors import UsageError
from acpq.wire.options import Place, ResolvedOptions
from acpq.wire.worktrees import RemoteSource, WorktreeOrigin


class ResolvedPlace(NamedTuple):
    place: Place
    cwd: str  # as in `ResolvedOptions`
    here: Path  # the caller's own directory, whose settings count
    remote: WorktreeOrigin | None = None  # of a worktree whose source only the worker reads


def directory_of(cwd: str | os.PathLike[str] | None) -> Path:
    try:
        directory = expanded(cwd or ".").resolve()
    except OSError as error:
        raise UsageError("the current directory is gone; change to one that exists") from error
    if not directory.is_dir():
        raise UsageError(f"the directory {directory} does not exist; check --cwd")
    return directory


def project_directory(home: Home, options: ResolvedOptions) -> Path:
    """The directory on this host whose files count for a run, as `ResolvedPlace.here` does."""
    source = options.worktree.source if options.worktree else None
    is_shipped_from_here = (
        options.place.kind == "pool"
        and source is not None
        and not isinstance(source, RemoteSource)
        and source.host == home.host_id
    )
    is_here = is_shipped_from_here or options.place == Place("host", home.host_id)
    return directory_of(options.cwd if is_here else None)


def where_in(keywords: Mapping[str, Any]) -> PlaceOptions:
    return cast(PlaceOptions, {name: keywords.get(name) for name in PLACE_OPTIONS})


def locate(home: Home, keywords: Mapping[str, Any]) -> ResolvedPlace:
    given = checked(RUN_OPTIONS, {**where_in(keywords), "worktree": keywords.get("worktree")})
    given = {name: value for name, value in given.items() if value is not False}
    cwd = given.get("cwd")
    if "workspace" in given:
        place = Place("workspace", check_name(given["workspace"], "--workspace"))
        wanted = WORKSPACE_ORIGIN if "worktree" in given else None
        return ResolvedPlace(place, inner_path(cwd, "the workspace"), directory_of(None), wanted)
    if not given.keys() & {"pool", "repo", "ship"}:
        return ResolvedPlace(Place("host", home.host_id), str(here := directory_of(cwd)), here)
    place = Place("pool", check_name(given.get("pool", DEFAULT_POOL), "--pool"))
    if "ship" in given:
        return ResolvedPlace(place, str(here := directory_of(cwd)), here)
    if "repo" in given:
        remote = parse_remote(given["repo"], "--repo")
        if base := check_base(keywords.get("base") or "", "--base").removeprefix("origin/"):
            if remote.ref:
                raise UsageError("both --base and the #REF of --repo name the start; keep one")
            remote = parse_remote(f"{remote}#{base}", "--base")
        origin = WorktreeOrigin(remote, inner_path(cwd, "--repo"))
        label = f"{remote} {origin.subdirectory}".rstrip()
        return ResolvedPlace(place, label, directory_of(None), origin)
    if unfit := given.keys() & {"cwd", "worktree"}:
        raise UsageError(
            f"--pool alone gives an empty directory; add --ship, or leave out --{min(unfit)}"
        )
    return ResolvedPlace(place, "", directory_of(None))
