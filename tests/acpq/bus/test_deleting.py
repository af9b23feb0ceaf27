"""A deletion ends once the message is gone, whether or not the broker says so."""

import anyio
import pytest

from acpq.bus.layout import JOBS
from tests.rig.waiting import PATIENCE_SECONDS
from tests.system.facts import store_of


@pytest.mark.anyio
async def test_a_deletion_needs_no_answer_and_a_lost_one_is_repeated(cluster, monkeypatch):
    async with store_of(cluster) as store:
        publish, deletions = store.connection.publish, []

        async def unanswered(subject, body=b"", reply="", headers=None):
            if ".MSG.DELETE." in subject:
                deletions.append(body)
                if len(deletions) == 1:
                    return
                reply = store.connection.new_subject()  # Nobody listens there.
            await publish(subject, body, reply, headers)

        doomed, kept = [await store.js.append(JOBS, f"pool-a-main.run.{n}", b"{}") for n in (1, 2)]
        monkeypatch.setattr(store.connection, "publish", unanswered)
        with anyio.fail_after(PATIENCE_SECONDS):
            await store.js.delete(JOBS, doomed)

        assert len(deletions) >= 2
        assert await store.js.at(JOBS, doomed) is None
        assert await store.js.at(JOBS, kept)
