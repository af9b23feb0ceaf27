"""A mock of GitHub on loopback. Each request and canned reply must fit GitHub's own description."""

import json
import re
import shutil
import subprocess
import tarfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from jsonschema import Draft4Validator

from tests.rig import tools

PACKAGE = "@octokit/openapi@24.0.0"
OPERATIONS = (
    *("repos/get", "repos/get-collaborator-permission-level", "issues/list-labels-for-repo"),
    *("issues/list-for-repo", "issues/get", "issues/list-events", "issues/list-comments"),
    *("issues/create-comment", "issues/delete-comment", "pulls/list", "pulls/get", "pulls/create"),
    *("pulls/update", "pulls/list-reviews", "pulls/list-review-comments", "repos/get-branch"),
    "issues/update-comment",
)
TIME = "2026-01-01T00:00:00Z"
_PLAIN_VALUES = {"string": "text", "integer": 1, "number": 1, "boolean": False, "array": []}


@cache
def description():
    """The needed operations by id, cut once from a description of many megabytes."""
    home = tools.install_once("github-api", [PACKAGE, *OPERATIONS], _extract)
    return json.loads((home / "operations.json").read_text())


def _extract(into):
    if shutil.which("npm") is None:
        raise tools.ToolMissing(f"npm is needed to fetch {PACKAGE}")
    subprocess.run(["npm", "pack", "--silent", PACKAGE], cwd=into, check=True, capture_output=True)
    (archive,) = into.glob("*.tgz")
    with tarfile.open(archive, "r|gz") as files:
        member = next(it for it in files if it.name == "package/generated/api.github.com.json")
        whole = json.load(files.extractfile(member))
    archive.unlink()

    def inlined(part):
        """Resolve references, and turn OpenAPI's `nullable` into JSON Schema."""
        if isinstance(part, list):
            return [inlined(each) for each in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            _, _, section, name = part["$ref"].split("/")
            return inlined(whole["components"][section][name])
        kept = {k: inlined(v) for k, v in part.items() if k not in ("example", "examples")}
        return {"anyOf": [kept, {"type": "null"}]} if kept.pop("nullable", False) else kept

    operations = {
        operation["operationId"]: {"method": method.upper(), "path": path, **inlined(operation)}
        for path, methods in whole["paths"].items()
        for method, operation in methods.items()
        if isinstance(operation, dict) and operation.get("operationId") in OPERATIONS
    }
    (into / "operations.json").write_text(json.dumps(operations))


def filled(schema, given):
    """`given` with the required fields that it lacks. A field that GitHub has not is an error."""
    if len(parts := schema.get("allOf", ())) == 1:
        return filled(parts[0], given)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        if given is ...:
            return filled(choices[0], given)
        for choice in choices:
            try:
                if Draft4Validator(choice).is_valid(value := filled(choice, given)):
                    return value
            except LookupError:
                continue
        raise LookupError(f"GitHub's description allows no {given}")
    if isinstance(given, list):
        return [filled(schema["items"], each) for each in given]
    if "properties" in schema and (given is ... or isinstance(given, dict)):
        fields = dict.fromkeys(schema.get("required", ()), ...) | ({} if given is ... else given)
        return {name: filled(schema["properties"][name], it) for name, it in fields.items()}
    if given is not ...:
        return given
    if schema.get("format") == "date-time":
        return TIME
    return schema.get("enum", [_PLAIN_VALUES.get(schema.get("type"), {})])[0]


class SeenRequest(NamedTuple):
    operation: str
    path: str
    query: dict
    body: object
    headers: object


class CannedReply(NamedTuple):
    status: int | None  # None closes the connection without an answer.
    body: object
    headers: dict


class MockGitHub:
    """GitHub Enterprise's layout. An operation's replies come in turn, and the last repeats."""

    def __init__(self):
        self.url, self.requests, self.faults = "", [], []
        self._replies = defaultdict(list)

    def reply(self, operation, body=None, status=200, headers=None, path=""):
        """With `path`, it answers only the requests whose path contains that."""
        if operation != "graphql":
            described = description()[operation]["responses"][str(status)]
            if schema := described.get("content", {}).get("application/json", {}).get("schema"):
                body = filled(schema, ... if body is None else body)
                Draft4Validator(schema).validate(body)
        self._replies[operation, path].append(CannedReply(status, body, headers or {}))

    def fail(self, operation, status, message="", headers=None):
        """Outages and rate limits, which the description does not list for each operation."""
        self._replies[operation, ""].append(
            CannedReply(status, {"message": message}, headers or {})
        )

    def seen(self, operation):
        return [request for request in self.requests if request.operation == operation]

    def answer(self, method, target, body, headers):
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        is_graphql = (method, url.path) == ("POST", "/api/graphql")
        operation = "graphql" if is_graphql else _checked_operation(method, url.path, query, body)
        self.requests.append(SeenRequest(operation, url.path, query, body, headers))
        keys = [key for key in self._replies if key[0] == operation and key[1] in url.path]
        assert keys, f"there is no reply for {operation} {url.path}"
        replies = self._replies[max(keys)]
        return replies.pop(0) if len(replies) > 1 else replies[0]


def _checked_operation(method, path, query, body):
    (name,) = [
        name
        for name, each in description().items()
        if each["method"] == method
        and re.fullmatch("/api/v3" + re.sub(r"\{\w+\}", "[^/]+", each["path"]), path)
    ]
    operation = description()[name]
    known = {each["name"]: each["schema"] for each in operation["parameters"]}
    for key, value in query.items():
        Draft4Validator(known[key]).validate(int(value) if value.isdecimal() else value)
    if body is not None or operation.get("requestBody", {}).get("required"):
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        Draft4Validator(schema | {"additionalProperties": False}).validate(body)
    return name


@contextmanager
def mock_github():
    mock = MockGitHub()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                body = json.loads(sent) if sent else None
                reply = mock.answer(self.command, self.path, body, self.headers)
            except Exception as error:
                mock.faults.append(f"{self.command} {self.path}: {error!r}")
                reply = CannedReply(400, {"message": mock.faults[-1]}, {})
            if reply.status is not None:
                content = b"" if reply.body is None else json.dumps(reply.body).encode()
                self.send_response_only(reply.status)
                for name, value in {"Content-Length": len(content), **reply.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PATCH = do_DELETE = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mock.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield mock
        finally:
            server.shutdown()
    assert mock.faults == []


def graphql_errors(queries):
    """What GitHub's published GraphQL schema has against these queries."""
    program = """
        import { validate } from "@octokit/graphql-schema";
        const errors = process.argv.slice(1).map((query) => validate(query).map(String));
        console.log(JSON.stringify(errors));
    """
    command = [tools.node(), "--input-type=module", "-e", program, *queries]
    cwd = tools.install("github-graphql").parents[1]
    return json.loads(subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE).stdout)
