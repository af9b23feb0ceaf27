"""The roles' permissions, as nats-server configuration."""

import json
from collections.abc import Iterable
from string import Template

from acpq.bus.access import imported
from acpq.bus.permissions import PERMISSIONS
from acpq_cli.local.broker import shipped

# How long the broker keeps routing a pull's replies. acpq's pulls wait less than half of this.
_PULL_MEMORY = "20s"

# A request imported by one account is not passed on to a third, so clients export worker signals
# directly to workers.
_WORKER_SIGNALS = "acpq.nudge.*"

_ACCOUNT = Template("""\
  ${account} {
    users: [{
      user: "${role}"
      password: $$${account}_PASSWORD
      permissions {
        publish: ${publish}
        subscribe: ${subscribe}
      }
    }]
    imports: ${imports}
    exports: ${exports}
  }""")


def roles_conf() -> str:
    exports: dict[tuple[str, str], dict[str, object]] = {}
    accounts = []
    for role, may in PERMISSIONS.items():
        uses = [("service", subject) for subject in (*may.sends, *may.pulls)]
        uses += [("stream", subject) for subject in may.hears]
        for kind, subject in uses:
            exports[kind, subject] = {kind: subject}
            if subject in may.pulls:
                exports[kind, subject].update(response_type="stream", threshold=_PULL_MEMORY)
        imports = [_import(*use) for use in uses]
        if _WORKER_SIGNALS in may.hears:
            imports.append({"stream": {"account": "CLIENT", "subject": _WORKER_SIGNALS}})
        accounts.append(
            _ACCOUNT.substitute(
                account=role.upper(),
                role=role,
                publish=_list(map(imported, (*may.sends, *may.pulls, *may.among_peers)), 8),
                subscribe=_list(sorted({f"_INBOX.{role}.>", *may.hears}), 8),
                imports=_list(imports, 4),
                exports=_list(
                    [{"stream": _WORKER_SIGNALS}] if _WORKER_SIGNALS in may.sends else [], 4
                ),
            )
        )
    return Template(shipped("roles.conf")).substitute(
        exports=_list(exports.values(), 4), accounts="\n".join(accounts)
    )


def _import(kind: str, subject: str) -> dict[str, object]:
    renaming = {"to": imported(subject)} if imported(subject) != subject else {}
    return {kind: {"account": "ACPQ", "subject": subject}, **renaming}


def _list(items: Iterable[object], indent: int) -> str:
    margin = "\n" + " " * indent
    return "[" + "".join(f"{margin}  {json.dumps(item)}" for item in items) + f"{margin}]"
