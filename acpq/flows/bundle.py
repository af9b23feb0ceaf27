"""A flow's bundle: a copy of its file, the local modules that it imports, and its `files=`."""

import ast
import glob
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache
from importlib import invalidate_caches
from pathlib import Path
from typing import NamedTuple

import msgspec

from acpq.config.home import Home
from acpq.errors import AcpqError, FlowError
from acpq.flows.compile import compile_flow, flows_by_key
from acpq.flows.flow import Flow
from acpq.flows.javascript import is_javascript
from acpq.flows.loading import MODULE_NAME, import_flow_file, main_flow
from acpq.flows.packages.blocks import script_block
from acpq.util.limits import BUNDLE_BYTES, check_size
from acpq.wire.graph import Program


class BundleFile(NamedTuple):
    content: bytes
    is_executable: bool


class BundledFlow(NamedTuple):
    program: Program
    bundle: bytes
    path: Path
    variable: str
    packages: str = ""  # the TOML of the file's `# /// script` block
    # Only a flow for acpx has the rest.
    sources: tuple[str, ...] = ()  # what its one module was built from
    title: str | None = None
    needs_explicit_grant: bool = False
    permissions_reason: str | None = None

    @property
    def files(self) -> list[str]:
        return list(
            self.sources or msgspec.msgpack.decode(self.bundle, type=dict[str, msgspec.Raw])
        )


class BundlingSucceeded(msgspec.Struct, tag=True):
    program: Program
    bundle: bytes
    variable: str


class BundlingFailed(msgspec.Struct, tag=True):
    message: str
    frames: str


def bundle_flow(
    flow: Flow | str | os.PathLike[str],
    home: Home | None = None,
    notice: Callable[[str], None] = lambda _: None,
    flow_input: bytes | None = None,
    cwd: str | None = None,
) -> BundledFlow:
    """Load a flow from its file, compile it and pack its files. Its packages go in `home`.

    A flow for acpx is loaded in `cwd`, and works out its title from the input.
    """
    path, name = _file_of(flow), flow.name if isinstance(flow, Flow) else None
    if is_javascript(path):
        return _bundle_javascript(path, notice, flow_input, cwd)
    if not (block := script_block(path)):
        return bundle_here(path, name)
    python = _python_with_packages(block, home or Home.current(), notice)
    command = [str(python), "-P", "-m", "acpq.flows.bundling_process", str(path)]
    command += [name] if name else []
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode or not done.stdout:
        raise FlowError(f"Python ended while it loaded {path.name}; look for a crash or an exit")
    answer = msgspec.msgpack.decode(done.stdout, type=BundlingSucceeded | BundlingFailed)
    if isinstance(answer, BundlingFailed):
        raise FlowError(answer.message, answer.frames)
    return BundledFlow(answer.program, answer.bundle, path, answer.variable, block)


def _bundle_javascript(
    path: Path, notice: Callable[[str], None], flow_input: bytes | None, cwd: str | None
) -> BundledFlow:
    from acpq.flows.javascript.bundling import build
    from acpq.flows.javascript.outline import compile_outline, read_outline
    from acpq.flows.javascript.programs import find_esbuild, find_node

    if not path.is_file():
        raise FlowError(f"cannot read the flow {path}: there is no such file; check the path")
    node = find_node()
    files, sources = build(find_esbuild(path.parent, notice), path)
    check_size("the flow's bundle", sum(map(len, files.values())), BUNDLE_BYTES)
    outline = read_outline(node, path, files, flow_input, cwd)
    needs = outline.permissions
    return BundledFlow(
        compile_outline(outline),
        msgspec.msgpack.encode({name: BundleFile(text, False) for name, text in files.items()}),
        path,
        "default",
        sources=tuple(sources),
        title=outline.title,
        needs_explicit_grant=bool(needs and needs.require_explicit_grant),
        permissions_reason=needs.reason if needs else None,
    )


async def install_ahead(
    flow: Flow | str | os.PathLike[str], home: Home, notice: Callable[[str], None]
) -> None:
    """Install a flow's packages in a thread, since that can take minutes."""
    if not is_javascript(path := _file_of(flow)) and (block := script_block(path)):
        from anyio import from_thread, to_thread

        def tell(message: str) -> None:
            from_thread.run_sync(notice, message)

        await to_thread.run_sync(_python_with_packages, block, home, tell, abandon_on_cancel=True)


def _python_with_packages(block: str, home: Home, notice: Callable[[str], object]) -> Path:
    from acpq.flows.packages.environments import PackageEnvironment, remove_unused_environments

    environment = PackageEnvironment.claim(home, block, sys.executable, os.environ)
    if not environment.is_built:
        from acpq.flows.packages.building import build_environment

        notice("installing the flow's packages")
        remove_unused_environments(home)  # A host without a worker has no other cleaning.
        build_environment(environment, block)
    return environment.python


def _file_of(flow: Flow | str | os.PathLike[str]) -> Path:
    if isinstance(flow, Flow) and flow.source is None:
        raise FlowError(
            f"the flow {flow.name!r} has no file; define it in one, for workers to load"
        )
    return Path((flow.source or "") if isinstance(flow, Flow) else flow).resolve()


def bundle_here(path: Path, name: str | None) -> BundledFlow:
    """Load the file in this process. `name` chooses among its flows."""
    with _importing_from(path.parent) as imported:
        module = import_flow_file(path)
        variable = main_flow(module, name)
        loaded: Flow = getattr(module, variable)
        program = compile_flow(loaded)
    paths = _with_their_imports(path.parent, {path, *imported})
    for each in flows_by_key(loaded).values():
        paths.update(_named_files(each, path.parent))
    return BundledFlow(program, _pack(path.parent, paths), path, variable)


def unpack(bundle: bytes, directory: Path) -> None:
    """Create the directory atomically. Another worker may have created it first."""
    draft = Path(tempfile.mkdtemp(dir=directory.parent, prefix="."))
    try:
        for name, file in msgspec.msgpack.decode(bundle, type=dict[str, BundleFile]).items():
            if not (path := (draft / name).resolve()).is_relative_to(draft.resolve()):
                raise AcpqError(f"the flow's bundle holds {name!r}, which lies outside it")
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as written:
                written.write(file.content)
                written.flush()
                os.fsync(written.fileno())
            path.chmod(0o700 if file.is_executable else 0o600)
        try:
            draft.rename(directory)
        except OSError:
            if not directory.is_dir():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _importing_from(root: Path) -> Iterator[set[Path]]:
    """Collect the local files imported in the block, and unload them so that edits are seen."""
    before, path, no_bytecode = set(sys.modules), list(sys.path), sys.dont_write_bytecode
    imported: set[Path] = set()
    sys.path.insert(0, str(root))
    sys.dont_write_bytecode = True
    invalidate_caches()
    try:
        with redirect_stdout(sys.stderr):
            yield imported
    finally:
        for name in set(sys.modules) - before - {MODULE_NAME}:
            attributes = getattr(sys.modules[name], "__dict__", {})
            if (file := attributes.get("__file__")) and _is_local(root, name, Path(file)):
                imported.add(Path(file))
                del sys.modules[name]
        sys.modules.pop(MODULE_NAME, None)
        sys.path[:], sys.dont_write_bytecode = path, no_bytecode


def _is_local(root: Path, module: str, file: Path) -> bool:
    """Whether the module was found beside the flow, and not in, say, a virtualenv there."""
    top = module.partition(".")[0]
    if top == "acpq" or not file.is_relative_to(root):
        return False
    return file.relative_to(root).parts[0].partition(".")[0] == top


def _with_their_imports(root: Path, files: set[Path]) -> set[Path]:
    """Add the local files that are imported inside functions, which loading does not reveal."""
    ahead = list(files)
    while ahead:
        for module in _imports(root, ahead.pop()):
            parts = module.split(".")
            for end in range(1, len(parts) + 1):
                base = root.joinpath(*parts[:end])
                for file in (base / "__init__.py", base.with_name(f"{base.name}.py")):
                    if file not in files and _is_local(root, module, file) and file.is_file():
                        files.add(file)
                        ahead.append(file)
    return files


def _imports(root: Path, file: Path) -> Iterator[str]:
    for statement in _import_statements(file.read_bytes()):
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        else:
            package = file.relative_to(root).parts[: -statement.level] if statement.level else ()
            base = [*package, *([statement.module] if statement.module else [])]
            yield from (".".join([*base, alias.name]) for alias in statement.names)


@lru_cache(32)  # A client often submits the same flow many times.
def _import_statements(source: bytes) -> tuple[ast.Import | ast.ImportFrom, ...]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return ()
    return tuple(node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom))


def _named_files(flow: Flow, root: Path) -> Iterator[Path]:
    beside = Path(flow.source).parent if flow.source else root
    for pattern in flow.files:
        is_literal = (beside / pattern).exists()
        names = [pattern] if is_literal else glob.glob(pattern, root_dir=beside, recursive=True)
        if not names:
            raise FlowError(f"files= names {pattern!r}, which is not in {beside}; check the path")
        for name in names:
            path = Path(os.path.normpath(beside / name))
            if not path.is_relative_to(root):
                raise FlowError(f"files= names {pattern!r}, outside {root}; move it there")
            inside = path.rglob("*") if path.is_dir() else [path]
            yield from (
                file for file in inside if file.is_file() and "__pycache__" not in file.parts
            )


def _pack(root: Path, paths: Iterable[Path]) -> bytes:
    try:
        modes = {path: path.stat() for path in sorted(paths)}
        check_size("the flow's bundle", sum(mode.st_size for mode in modes.values()), BUNDLE_BYTES)
        files = {
            str(path.relative_to(root)): BundleFile(path.read_bytes(), bool(mode.st_mode & 0o100))
            for path, mode in modes.items()
        }
    except OSError as error:
        raise FlowError(f"cannot bundle {error.filename}: {error.strerror}; check it") from error
    return msgspec.msgpack.encode(files)
