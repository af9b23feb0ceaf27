"""Has an agent save each repository's README and write a brief of it.

    acpq submit examples/briefs/flow.py -a demo --approve-all

Everything is written under `briefs/` in the run's directory. There `repos.json` holds each
repository's status, so a run that was cancelled leaves the rest to the next one. Once all are
done, the next run starts over.
"""

import json
import shutil
from pathlib import Path

from acpq import Context, Flow

BUNDLED = Path(__file__).parent
WORK = Path("briefs")
LIST = WORK / "repos.json"
OPEN, TAKEN, FETCHED, SUMMARIZED = range(4)

flow = Flow("briefs", files=["repos.json", "upstream"], permissions="approve-all")


def read_list() -> list[dict]:
    return json.loads(LIST.read_text(encoding="utf-8-sig"))


def set_status(name: str, status: int) -> dict:
    repos = [repo | {"status": status} if repo["name"] == name else repo for repo in read_list()]
    draft = LIST.with_suffix(".draft")
    draft.write_text(json.dumps(repos, indent=2) + "\n", encoding="utf-8")
    draft.replace(LIST)
    return {"name": name, "status": status}


def require(path: str) -> None:
    """An agent's word that it wrote a file is not the file."""
    if not Path(path).is_file():
        raise FileNotFoundError(f"the agent did not write {path}")


@flow.compute
def prepare(ctx: Context) -> dict:
    shutil.copytree(BUNDLED / "upstream", WORK / "upstream", dirs_exist_ok=True)
    if not LIST.exists() or all(repo["status"] == SUMMARIZED for repo in read_list()):
        shutil.copyfile(BUNDLED / "repos.json", LIST)
    return {"open": sum(repo["status"] != SUMMARIZED for repo in read_list())}


@flow.compute
def task(ctx: Context) -> dict:
    name = next((repo["name"] for repo in read_list() if repo["status"] != SUMMARIZED), None)
    if name is None:
        return {"next": "done"}
    set_status(name, TAKEN)
    readme, brief = f"{WORK}/{name}/README.md", f"{WORK}/{name}/BRIEF.md"
    for stale in (readme, brief):
        Path(stale).unlink(missing_ok=True)
    return {"next": "fetch", "name": name, "readme": readme, "brief": brief}


@flow.acp(timeout="10m")
def fetch(ctx: Context) -> str:
    return f"Save a copy of `{WORK}/upstream/{ctx[task]['name']}.md` as `{ctx[task]['readme']}`."


@flow.compute
def fetched(ctx: Context) -> dict:
    require(ctx[task]["readme"])
    return set_status(ctx[task]["name"], FETCHED)


@flow.acp(session=None, timeout="10m")
def summarize(ctx: Context) -> str:
    return f"Summarize `{ctx[task]['readme']}` in `{ctx[task]['brief']}`. Two sentences at most."


@flow.compute
def summarized(ctx: Context) -> dict:
    require(ctx[task]["brief"])
    return set_status(ctx[task]["name"], SUMMARIZED)


@flow.compute
def done(ctx: Context) -> dict:
    return {"briefs": len(read_list()), "directory": str(WORK.resolve())}


flow.edge(prepare, task)
flow.switch(task, on="$.next", cases={"fetch": fetch, "done": done})
flow.edge(fetch, fetched, summarize, summarized, task)
