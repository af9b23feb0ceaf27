"""Large values that several runs have in common, stored once and kept while any run holds them.

`OWNER.holds.DIGEST` goes with the rest of its owner's objects. `shared.DIGEST.COPY` names a stored
copy. A new holder rewrites that message, and whoever deletes the copy first retires the message
with a compare-and-set, so only one of the two succeeds.
"""

from collections import Counter

from acpq.bus.jetstream import JetStream, StoredMessage
from acpq.bus.layout import OBJECTS
from acpq.bus.objects import FileContent, ObjectStore, blob_of
from acpq.util import crashpoints
from acpq.util.ids import new_id
from acpq.wire.values import Blob

_RETIRED = b"retired"


async def put_shared(objects: ObjectStore, holder: str, content: bytes | FileContent) -> Blob:
    js, digest = objects.js, blob_of(holder, content).digest
    await js.append(OBJECTS, f"{holder}.holds.{digest}", b"", expected=0)
    crashpoints.passed("worktree.file_held")
    while True:
        copies = await _matching(js, f"shared.{digest}.*")
        copy = next((each for each in copies if each.body != _RETIRED), None)
        key = copy.key if copy else f"shared.{digest}.{new_id()}"
        if await js.append(OBJECTS, key, b"", expected=copy.sequence if copy else 0):
            return await objects.put_unless_stored(_owner(key), content)


async def held_by(js: JetStream, holder: str) -> list[str]:
    return [hold.rpartition(".")[2] for hold in await js.keys(OBJECTS, f"{holder}.holds.*")]


async def delete_unheld(js: JetStream, digest: str = "*") -> None:
    """Keys rule out the values in use. To read a message, the broker loads the chunks around it."""
    copies = Counter(key.split(".")[1] for key in await js.keys(OBJECTS, f"shared.{digest}.*"))
    holds = await js.keys(OBJECTS, f"*.holds.{digest}") if copies else []
    held = {hold.rpartition(".")[2] for hold in holds}
    for each, count in copies.items():
        if each not in held or count > 1:  # A second copy may be a retired one.
            await _delete_copies_if_unheld(js, each)


async def _delete_copies_if_unheld(js: JetStream, digest: str) -> None:
    for copy in await _matching(js, f"shared.{digest}.*"):
        if await js.first(OBJECTS, f"*.holds.{digest}") and copy.body != _RETIRED:
            continue
        if await js.append(OBJECTS, copy.key, _RETIRED, expected=copy.sequence):
            crashpoints.passed("worktree.file_retired")
            for pattern in (f"{_owner(copy.key)}.>", copy.key):
                await js.call(f"STREAM.PURGE.{OBJECTS.name}", {"filter": OBJECTS.subject(pattern)})


def _owner(key: str) -> str:
    return f"shared-{key.rpartition('.')[2]}"


async def _matching(js: JetStream, pattern: str) -> list[StoredMessage]:
    found: list[StoredMessage] = []
    while message := await js.first(OBJECTS, pattern, found[-1].sequence if found else 0):
        found.append(message)
    return found
