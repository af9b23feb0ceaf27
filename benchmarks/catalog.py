"""Which benchmarks there are. Each is a module in a group's folder, with `measure(quick)`."""

import pkgutil
from importlib import import_module
from pathlib import Path

AGAINST_PEERS = ("against_acpx", "against_engines")
SPEED = (*AGAINST_PEERS, "floors", "at_scale")
USUAL = (*SPEED, "features", "fleet", "worktrees", "sandbox")
GROUPS = (*USUAL, "steadiness")
# A module whose name starts with an underscore only serves its neighbours.
GROUP_OF = {
    module.name: group
    for group in GROUPS
    for module in pkgutil.iter_modules([Path(__file__).parent / group])
    if not (module.ispkg or module.name.startswith("_"))
}


def expand(names):
    """The benchmarks that these names stand for. Raises KeyError for one that is unknown."""
    found = []
    for name in names:
        if name == "speed":
            found += expand(SPEED)
        elif name in GROUPS:
            found += [each for each, group in GROUP_OF.items() if group == name]
        elif name in GROUP_OF:
            found.append(name)
        else:
            raise KeyError(name)
    return list(dict.fromkeys(found))


def measure(name, quick):
    return list(import_module(f"benchmarks.{GROUP_OF[name]}.{name}").measure(quick))
