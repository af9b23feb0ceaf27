"""Policies that a node can be given."""

from acpq.errors import FlowError
from acpq.util.durations import Duration, parse_duration
from acpq.wire.graph import LimitRule, RetryRule


class Retry:
    """Try a failed or timed-out step up to `attempts` times in all. The wait doubles each time."""

    def __init__(
        self, attempts: int = 3, backoff: Duration = "1s", max_backoff: Duration = "1h"
    ) -> None:
        first = parse_duration(backoff, "Retry's backoff")
        longest = max(first, parse_duration(max_backoff, "Retry's max_backoff"))
        self.rule = RetryRule(positive(attempts, "Retry's attempts"), first, longest)


class Limit:
    """At most `n` steps with this key run at once, in all the cluster's runs together."""

    def __init__(self, key: str, n: int = 1) -> None:
        if not isinstance(key, str) or not key:
            raise FlowError(f"Limit's key cannot be {key!r}; give a name")
        self.rule = LimitRule(key, positive(n, "Limit's n"))


def positive(number: object, what: str) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or number < 1:
        raise FlowError(f"{what} cannot be {number!r}; give a whole number, 1 or more")
    return number
