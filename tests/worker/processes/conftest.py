import psutil
import pytest

from acpq_worker.processes import open_spawner
from tests.worker.processes.spawning import GRACE


@pytest.fixture
async def spawner():
    me = psutil.Process()
    children, descriptors = set(me.children()), me.num_fds()
    async with open_spawner(GRACE) as spawner:
        yield spawner
    assert set(me.children()) <= children
    assert me.num_fds() <= descriptors
