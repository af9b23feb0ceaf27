import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.skipif(not shutil.which("node"), reason="node is needed")
def test_random_state_is_put_back_with_its_shared_objects():
    argv = ["node", Path(__file__).with_name("round_trips.mjs"), "300"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
