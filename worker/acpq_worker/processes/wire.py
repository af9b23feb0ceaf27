"""What the worker, the zygote and the guardians say to each other."""

import struct
from enum import IntEnum

# Worker to zygote: a ZygoteCommand and an instant on the monotonic clock, which processes share.
COMMAND = struct.Struct("=Bd")
# Worker to guardian: this length, a marshalled (argv, cwd, env) in bytes, then a byte per order.
LENGTH = struct.Struct("=Q")
# Guardian to worker: a GuardianReport and its value.
REPORT = struct.Struct("=Bi")


class ZygoteCommand(IntEnum):
    HOLD = 1  # The deadline; infinity for none.
    FORK = 2  # When it was asked for. Carries the guardian's socket, stdin, stdout and stderr.


class GuardianOrder(IntEnum):
    STOP = 1
    KILL = 2


class GuardianReport(IntEnum):
    FORKED = 1  # Until this is sent, nothing has run.
    STARTED = 2  # The pid.
    NO_PROCESS = 3  # An errno, as are the next two.
    NO_DIRECTORY = 4
    NO_EXECUTABLE = 5
    EXPIRED = 6
    EXITED = 7  # The exit code.
    GONE = 8  # Nothing is left of the tree.
