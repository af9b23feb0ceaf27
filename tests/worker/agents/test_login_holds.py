"""What a step waits for when a login's limit has just run out."""

import time

from acpq.bus.store import StoredValue
from acpq.wire.logins import LoginLimit
from acpq.wire.outcomes import Failure
from acpq_worker.agents.logins import hold_of


def test_a_step_waits_for_a_first_try_only_if_one_is_under_way():
    now = time.time()
    limit = LoginLimit("limit", "full", Failure("quota", "429"), "run", "node", now - 2, now - 1, 1)
    stored = StoredValue(limit, 7, now - 2)
    assert hold_of("key", stored, is_tried=False).until == limit.until
    assert hold_of("key", stored, is_tried=True).until > now
