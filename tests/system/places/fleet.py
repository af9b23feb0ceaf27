"""Workers that each have a home of their own, and so count as hosts."""

import json
import shlex


class Fleet:
    def __init__(self, cluster, user, directory):
        self.user = user
        self.workers = {}
        self._cluster, self._directory = cluster, directory

    def add(self, name, *flags, agents=(), host=None, settings=None):
        """`agents` are names for the scripted agent, whose sessions no other worker can load."""
        home = self._directory / name / "home"
        home.mkdir(parents=True, mode=0o700, exist_ok=True)
        argv = shlex.split(self.user.agent("--state", self._directory / name / "agent-state"))
        settings = settings or {"agents": {agent: {"argv": argv} for agent in agents}}
        (home / "config.json").write_text(json.dumps(settings))
        env = {"ACPQ_HOME": str(home), "HOME": str(home.parent)}
        worker = self._cluster.worker("--name", name, *flags, host=host, **env)
        worker.home = home
        self.workers[name] = worker
        return worker

    def ready(self):
        for worker in self.workers.values():
            worker.ready()

    def having(self, step):
        (worker,) = [each for each in self.workers.values() if each.id == step.worker]
        return worker

    def close(self):
        self.user.end_commands()
        for worker in self.workers.values():
            worker.process.terminate()
        for worker in self.workers.values():
            worker.kill()


async def running_step(handle, node):
    steps = (await handle.show()).steps
    return next((step for step in steps if (step.node, step.outcome) == (node, "running")), None)


async def notices(handle):
    events = [event async for event in handle.events(follow=False)]
    return {event.data["code"]: event.data["message"] for event in events if event.type == "notice"}
