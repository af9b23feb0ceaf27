"""Tickets that are Markdown files in a folder.

A ticket is done once its branch exists. The repository also keeps a mark of each finished text,
because the branch is deleted after a merge, and a loop is forgotten some time after it has ended.
"""

import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from acpq.backlog.status import KnownItem, TicketStanding, TicketStatus
from acpq.config.home import cannot_write, write_private
from acpq.errors import UsageError
from acpq.git.repository import Repository, printable
from acpq.rules.branch_keys import safe_keys
from acpq.util.ids import derived_id
from acpq.util.text import inert, one_line, read_text

_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)


def survey_folder(
    folder: Path, repository: Repository, known: Mapping[str, KnownItem]
) -> list[TicketStatus]:
    prefix = f"acpq/{_safe_name(printable(folder.name))}/"
    listing = repository.text("for-each-ref", "--format=%(refname)", f"refs/heads/{prefix}")
    branches = {ref.removeprefix("refs/heads/") for ref in listing.splitlines()}
    marks = _marks_of(repository)
    found: dict[str, TicketStatus] = {}
    for path in ticket_files(folder):
        key = _safe_name(printable(path.stem))
        if key in found:
            raise UsageError(f"{path} and another file are both the ticket {key}; rename one")
        if text := read_text(path, "the ticket").replace("\r", "\n").strip():
            title, body = _title_and_body(text)
            title, branch = title or key, prefix + key
            standing: TicketStanding = "ready" if branch in branches else "new"
            is_reopened = key in known and known[key].state != "completed"
            if standing == "new" and not is_reopened:
                standing = (
                    "completed" if (marks / derived_id(branch, title, body)).exists() else "new"
                )
            found[key] = TicketStatus(key, title, standing, branch, version=text, body=body)
    gone = (key for key in known if key not in found)
    return [*found.values(), *(TicketStatus(key, "", "unwanted", prefix + key) for key in gone)]


def mark_finished(repository: Repository, branch: str, title: str, body: str) -> None:
    marks = _marks_of(repository)
    try:
        marks.mkdir(exist_ok=True)
        write_private(marks / derived_id(branch, title, body), branch.encode())
    except OSError as error:
        raise cannot_write(marks, error) from error


def _marks_of(repository: Repository) -> Path:
    return repository.root / repository.text("rev-parse", "--git-common-dir") / "acpq-tickets"


def ticket_files(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}; check --from") from error
    return [
        path
        for path in paths
        if path.suffix.lower() in (".md", ".markdown")
        and path.stem.lower() != "readme"
        and not path.name.startswith(".")
        and path.is_file()
    ]


def _safe_name(name: str) -> str:
    """It depends on no other file, so adding a ticket never renames another's branch."""
    return safe_keys([unicodedata.normalize("NFC", name)])[0]


def _title_and_body(text: str) -> tuple[str, str]:
    """A heading on the first line is the title. Otherwise that line is both title and body."""
    text = _FRONT_MATTER.sub("", text).strip()
    first, _, rest = text.partition("\n")
    return inert(one_line(first.lstrip("#"))), rest.strip() if first.startswith("#") else text
