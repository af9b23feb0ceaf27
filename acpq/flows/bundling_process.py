"""Bundles a flow in the environment of its packages: `python -m MODULE FILE [FLOW_NAME]`."""

import os
import sys
from pathlib import Path

import msgspec

from acpq.errors import AcpqError, FlowError
from acpq.flows.bundle import BundlingFailed, BundlingSucceeded, bundle_here


def main() -> None:
    path, name = Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the flow's packages print must not get into the answer.
    answer: BundlingSucceeded | BundlingFailed
    try:
        bundled = bundle_here(path, name)
        answer = BundlingSucceeded(bundled.program, bundled.bundle, bundled.variable)
    except AcpqError as error:
        answer = BundlingFailed(str(error), error.frames if isinstance(error, FlowError) else "")
    with answers:
        answers.write(msgspec.msgpack.encode(answer))
    sys.stdout.flush()
    os._exit(0)  # A thread that the flow's file started must not keep the submitter waiting.


if __name__ == "__main__":
    main()
