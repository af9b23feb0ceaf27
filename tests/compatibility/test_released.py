"""What was released keeps working."""

import json
import tarfile
from contextlib import closing

import pytest

from acpq.wire import FORMAT
from tests.compatibility import public
from tests.compatibility.store import STORES, WHERE
from tests.rig.cluster import Cluster
from tests.rig.user import script
from tests.rig.waiting import wait_until


def missing(these, among):
    lacks = {owner: members - among.get(owner, set()) for owner, members in these.items()}
    return {owner: members for owner, members in lacks.items() if members or owner not in among}


def test_no_released_name_or_flag_is_gone():
    assert missing(public.released(), public.current()) == {}


def test_every_public_name_and_flag_is_listed():
    assert missing(public.current(), public.released()) == {}


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_store_of_each_format_opens_and_goes_on(version, tmp_path, nats_server):
    with tarfile.open(STORES / f"format-{version}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    waiting = json.loads((tmp_path / "facts.json").read_text())["waiting"]
    with closing(Cluster(tmp_path, nats_server)) as cluster:
        user = cluster.user
        cluster.coordinator(wait=False, ACPQ_RETENTION="0")
        cluster.worker(wait=False, ACPQ_RETENTION="0")

        (approval,) = user("approvals", "--format", "json").json
        assert (approval["runId"], approval["summary"]) == (waiting, "saw a, saw b")
        run = user("runs", "resume", waiting, "--input-json", '"ship"', "--format", "json").json
        assert run["outputs"]["end"] == ["ship", 5000]
        assert [step["node"] for step in run["steps"]] == ["items", "each", "each", "gate", "end"]

        recall = script({"recall": "marzipan"})
        assert (
            user("prompt", *WHERE, "-s", "kept", recall, "--format", "quiet").stdout
            == "remembered\n"
        )

        user("loops", "trigger", "rare")
        ticks = ("runs", "list", "--name", "tick", "--status", "completed", "--format", "json")
        wait_until(lambda: user(*ticks).json, "the loop's run")
