"""The process in which the supervisor runs the local cluster's coordinator and worker."""

import json
import sys
import traceback

from acpq.errors import AcpqError
from acpq.util.text import one_line
from acpq_cli import gc_tuning, nats_import
from acpq_cli.main import first_of


def main() -> None:
    nats_import.leave_out_unused_parts()
    with gc_tuning.importing():
        from acpq_cli.local import roles
    roles.run(json.loads(sys.argv[1]) if sys.argv[1:] else {})


if __name__ == "__main__":
    try:
        main()
    except Exception as raised:
        # Clients report the last line on stderr as the cause.
        if not isinstance(error := first_of(raised), AcpqError):
            traceback.print_exception(error)
            sys.exit(one_line(f"{type(error).__name__}: {error}", 400))
        sys.exit(str(error))
