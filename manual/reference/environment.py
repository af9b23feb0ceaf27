"""The environment variables. A test compares these names with those in the source."""

from collections.abc import Iterator

from manual.reference.markdown import code, table

# A name, with any others that mean the same; its default; its meaning.
READ = {
    "Any command": [
        ("ACPQ_HOME", "`~/.acpq`", "State and settings. It must be on a local disk"),
        ("ACPQ_OWNER", "`user@host`", "The [owner](sharing.md#owners) of what you start"),
        ("ACPQ_DEBUG", "", "With `1`, an error also shows acpq's own traceback"),
        (
            "ACPQ_FORGE_TOKEN GH_TOKEN GITHUB_TOKEN",
            "",
            "The token for [a forge](forges.md): the first of these that is set",
        ),
        ("SSL_CERT_FILE SSL_CERT_DIR", "", "The certificates to trust for a forge's API"),
        ("ACPQ_ESBUILD", "", "The esbuild that bundles a [TypeScript flow](typescript-flows.md)"),
        ("ACPQ_PROJECT_DIR", "", "Where [an editor's](editors.md) `dashboard` command works"),
        ("AUTOLOOP_CONFIG", "", "autoloop's `config.toml`, which [presets](presets.md) read"),
        ("XDG_CONFIG_HOME", "`~/.config`", "Holds autoloop's folder, and the unit of `--at-login`"),
        ("XDG_CACHE_HOME", "The system's", "Holds the programs that acpq fetches"),
        ("NO_COLOR", "", "If it is set, output has no colours"),
        ("TERM", "", "With `dumb`, output has no colours and no live progress"),
    ],
    "Reaching a shared cluster": [
        ("ACPQ_CLUSTER", "", "A cluster file from [`acpq cluster init`](operations.md)"),
        (
            "ACPQ_URL",
            "",
            "`nats://HOST:PORT` or `tls://HOST:PORT`, several separated by commas. Before the "
            "host may come `TOKEN@` or `USER:PASSWORD@`, percent-encoded",
        ),
        ("ACPQ_CREDS", "", "With `ACPQ_URL`: a NATS credentials file"),
        ("ACPQ_CA", "", "With `ACPQ_URL`: certificates to trust in place of the system's, in PEM"),
        ("ACPQ_REPLICAS", "3 in a NATS cluster, else 1", "1, 3 or 5, for streams yet to be made"),
    ],
    "Coordinators and workers": [
        (
            "ACPQ_LEASE",
            "`30s`",
            "The silence after which a worker counts as gone; 1 s or more, the same for all roles",
        ),
        ("ACPQ_KILL_GRACE", "`5s`", "How long a process has to stop before it is killed"),
        ("ACPQ_RETENTION", "`30d`", "How long [finished runs](runs.md) are kept; `0` is for ever"),
        ("ACPQ_CLONES_GIB", "`10`", "The disk that a worker's [cached clones](places.md) may take"),
        ("ACPQ_BWRAP", "", "A worker's [bubblewrap](sandbox.md#bubblewrap)"),
        (
            "ACPQ_CLIENT_CLUSTER ACPQ_CLIENT_URL ACPQ_CLIENT_CREDS",
            "",
            "On a worker: the [credentials for flow code](operations.md#a-client-in-flow-code)",
        ),
    ],
    "The local cluster": [
        ("ACPQ_NATS_SERVER", "", "The nats-server to run"),
        ("ACPQ_IDLE_STOP", "`30m`", "How long the cluster stays up unused"),
        (
            "ACPQ_SYNC",
            "",
            "With `0`, the broker does not sync each write, so a power cut can lose accepted work",
        ),
    ],
    "Agents": [
        ("ACPQ_AUTH_<ID> ACPX_AUTH_<ID>", "", "The secret for a [login](agents.md#logging-in)"),
        (
            "ACPQ_CLAUDE_INCLUDE_USER_SETTINGS ACPX_CLAUDE_INCLUDE_USER_SETTINGS",
            "",
            "With `1`, Claude loads your user settings too",
        ),
    ],
}
GIVEN_TO_HOOKS = {
    "ACPQ_LOOP": "The loop's name",
    "ACPQ_LOOP_TICK": "The tick's number",
    "ACPQ_LOOP_RUN": "The run's id",
    "ACPQ_LOOP_STATUS": "`active` or `paused`, or `ended` after the last run",
    "ACPQ_LOOP_REASON": "Why it ended, such as `until`, `max`, `timeout`, `budget` or `failures`",
}
# acpq sets these for its own processes, or only its tests do.
INTERNAL = (
    *("ACPQ_ASK_READS", "ACPQ_BACKLOG", "ACPQ_CRASH_AT", "ACPQ_LIFELINE", "ACPQ_OPENCODE_UNSET"),
    *("ACPQ_PI_COMMAND", "ACPQ_PUSH_URL", "ACPQ_PYTHON", "ACPQ_STAND_IN_AGENT"),
    *("ACPQ_WORKER_HOME", "ACPQ_WORKTREE_BUILD", "ACPQ_FORGE_ACCESS"),
)


def blocks() -> Iterator[str]:
    yield "# Environment variables"
    yield (
        "A duration is seconds, or text such as `1h30m`. "
        "The local cluster keeps the values that it was started with."
    )
    for heading, rows in READ.items():
        yield f"## {heading}"
        cells = [(code(*names.split()), default, meaning) for names, default, meaning in rows]
        yield table(("Variable", "Default", "Meaning"), cells)
    yield "## Given to a loop's commands"
    yield (
        "[Conditions and hooks](loops.md#conditions-and-hooks) get these. "
        "A role loop's hooks get [others](presets.md)."
    )
    yield table(("Variable", "Holds"), [(code(n), text) for n, text in GIVEN_TO_HOOKS.items()])
