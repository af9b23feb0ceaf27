"""A user with a home directory of their own, who has the scripted agent try things."""

import json
import shlex
import sys

from acpq.config import settings
from acpq.config.home import Home
from tests.rig.user import script

# It keeps no log, which a strict sandbox would not let it write.
AGENT = shlex.join([sys.executable, "-P", "-m", "acpq.testing.agent"])


def shell(*commands):
    return {"shell": "\n".join(commands)}


def touch(*paths):
    return shell(*(f"echo changed > {shlex.quote(str(path))}" for path in paths))


def write_through_acpq(path):
    return {"request": "fs/write_text_file", "params": {"path": str(path), "content": "changed"}}


class Desktop:
    def __init__(self, user, client):
        self.user, self.client, self.cwd = user, client, user.cwd
        self.home = user.cwd.with_name("hôme dir")
        self.home.mkdir()
        self.env = user.env | {"HOME": str(self.home)}

    def options(self, **more):
        usual = {"agent": AGENT, "cwd": self.cwd, "env": self.env, "permissions": "approve-all"}
        return usual | {"ttl": 5} | more

    async def run(self, *steps, **options):
        handle = await self.client.exec(script(*steps, "."), **self.options(**options))
        return await handle.result()

    def configure(self, **sandbox):
        path = self.user.write(".acpqrc.json", json.dumps({"sandbox": sandbox}))
        settings.trust(Home(self.user.home), path)

    def keep(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path
