"""What a client says while its command waits."""

import os
from types import SimpleNamespace

from acpq.client.connection import ClientConnection
from acpq.cluster.local import LocalClusterFiles
from acpq.config.home import Home


def test_a_local_cluster_is_called_silent_only_after_its_start(tmp_path):
    home, notices = Home(tmp_path), []
    store = SimpleNamespace(connection=SimpleNamespace())
    link = ClientConnection(store, home, "secret", notices.append)
    (record := LocalClusterFiles(home).record).touch()
    link._note_delay()
    assert notices == []
    os.utime(record, (0, 0))
    link._note_delay()
    link._note_delay()
    assert notices == ["no coordinator has answered yet; see `acpq doctor`"]
