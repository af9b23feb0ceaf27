"""Bundling a flow and all that it imports into one module, with esbuild."""

import base64
import re
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from acpq.errors import FlowError
from acpq.flows.javascript import DIRECTORY

_API_NAMES = {"./flows": "./flows.mjs", "./dist/flows.js": "./flows.mjs"}
# Each file must see its own `import.meta`. esbuild writes this name for all of them, and it is then
# replaced by one of the same length for each file, which keeps the source map right.
_META = "$acpqMeta00000"
_BANNER = 'const { require, metaOf: $acpqMetaOf } = globalThis[Symbol.for("acpq.bundle")];'
_FOOTER = "export const $acpqEvaluate = ($acpqCode) => eval($acpqCode);"
_MAP_COMMENT = "\n//# sourceMappingURL=data:application/json;base64,"
_FLAGS = (
    *("--bundle", "--platform=node", "--format=esm", "--target=node18", "--keep-names"),
    *("--sourcemap=inline", "--sources-content=false", "--legal-comments=none"),
    *("--log-level=error", "--log-limit=5", "--color=false"),
    *(f"--external:acpx{name[1:]}" for name in _API_NAMES),
    f"--banner:js={_BANNER}",
    f"--define:import.meta={_META}",
    f"--define:__dirname={_META}.dirname",
    f"--define:__filename={_META}.filename",
)
_ERROR = re.compile(r"\[ERROR\] (.+)\n+(?: +(.+?):(\d+):\d+:\n)?")


class _Section(msgspec.Struct):
    """The lines of the bundle that came from one file."""

    file: str
    start: int
    end: int


class BuiltModule(NamedTuple):
    files: dict[str, bytes]
    sources: list[str]  # the author's files, and the names of packages


def build(esbuild: Path, path: Path) -> BuiltModule:
    code, _, encoded_map = _run_esbuild(esbuild, path).rpartition(_MAP_COMMENT)
    source_map, lines = base64.b64decode(encoded_map), code.split("\n")
    sources = msgspec.json.decode(source_map)["sources"]
    sections = _sections(lines, {*sources, *map(unquote, sources)}, path.parent)
    banner = lines.index(_BANNER)  # A hashbang comes before it.
    for number, section in enumerate(sections):
        name, own = f"{_META[:-5]}{number + 1:05}", lines[section.start : section.end]
        if any(_META in line for line in own):
            lines[section.start : section.end] = [line.replace(_META, name) for line in own]
            file = msgspec.json.encode(section.file).decode()
            lines[banner] += f"const {name} = $acpqMetaOf({file});"
    package = {"name": "acpx", "exports": _API_NAMES}
    files = {
        "flow.mjs": "\n".join([*lines, _FOOTER]).encode(),
        "flow.mjs.map": source_map,
        "sections.json": msgspec.json.encode(sections),
        "node_modules/acpx/package.json": msgspec.json.encode(package),
    }
    for name in ("flows.mjs", "replies.mjs"):
        files[f"node_modules/acpx/{name}"] = (DIRECTORY / name).read_bytes()
    return BuiltModule(files, sorted({_package_or_file(each.file) for each in sections}))


def _run_esbuild(esbuild: Path, path: Path) -> str:
    done = subprocess.run(
        [esbuild, f"./{path.name}", *_FLAGS],
        cwd=path.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )
    if done.returncode == 0:
        return done.stdout.decode()
    report = done.stderr.decode(errors="replace").strip()
    problem = f"esbuild exited with {done.returncode}"
    if first := _ERROR.search(report):
        problem = f"{first[2]}:{first[3]}: {first[1]}" if first[2] else first[1]
    raise FlowError(f"{path.name} cannot be bundled: {problem}", report)


def _sections(lines: list[str], sources: set[str], root: Path) -> list[_Section]:
    """esbuild puts a comment with a file's path above the file's code."""
    starts = [
        (number, file)
        for number, line in enumerate(lines)
        if line.startswith("// ")
        if (file := line[3:]) in sources or (file.endswith(".json") and (root / file).is_file())
    ]
    ends = [*(number for number, _ in starts[1:]), len(lines)]
    return [_Section(file, start, end) for (start, file), end in zip(starts, ends, strict=False)]


def _package_or_file(file: str) -> str:
    package = re.match(r".*node_modules/((?:@[^/]+/)?[^/]+)", file)
    return package[1] if package else file
