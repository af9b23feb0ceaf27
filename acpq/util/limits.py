"""The sizes past which input is refused."""

from acpq.errors import UsageError

MIB = 1 << 20

PROMPT_BYTES = 32 * MIB
FRAME_BYTES = 64 * MIB
OUTPUT_BYTES = 16 * MIB
EVENT_BYTES = 256 * MIB  # of one attempt
BUNDLE_BYTES = 32 * MIB
ARCHIVE_BYTES = 512 * MIB
TREE_BYTES = 512 * MIB
STEPS = 100_000
BRANCHES = 10_000
NESTING = 50
JSON_DEPTH = 200


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(
            f"{what} has {size:,} bytes, past the limit of {limit // MIB} MiB; "
            "keep large data in a file and pass its path"
        )
