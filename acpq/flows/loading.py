"""Importing a flow's file, and reporting errors with only the author's stack frames."""

import sys
import traceback
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from acpq.errors import AcpqError, FlowError
from acpq.flows.compile import flows_by_key
from acpq.flows.flow import Flow
from acpq.util.text import one_line, well_formed

MODULE_NAME = "acpq_flow"

_OURS = (f"{Path(__file__).parents[1]}/", "<frozen ")
_FRAMES_CHARACTERS = 16_000


def import_flow_file(path: Path) -> ModuleType:
    """Run the file as a module. Its directory must be on `sys.path`."""
    module = sys.modules[MODULE_NAME] = ModuleType(MODULE_NAME)
    module.__file__ = str(path)
    try:
        source = path.read_bytes()
    except OSError as error:
        raise FlowError(f"cannot read the flow {path}: {error.strerror}; check the path") from error
    try:
        exec(_compiled(source, path), vars(module))
    except (Exception, SystemExit) as error:
        cause = describe(error)
        if not isinstance(error, AcpqError):
            cause = f"{path.name} does not import: {cause}"
        raise FlowError(cause, user_frames(error)) from error
    return module


@lru_cache(8)  # A client often submits the same flow many times.
def _compiled(source: bytes, path: Path) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def main_flow(module: ModuleType, name: str | None = None) -> str:
    """The variable of the flow to run: the flow called `name`, else `flow`, else the outermost."""
    flows = {key: value for key, value in vars(module).items() if isinstance(value, Flow)}
    if name is not None:
        candidates = [key for key, flow in flows.items() if flow.name == name]
    elif "flow" in flows:
        return "flow"
    else:
        inner = {sub for flow in flows.values() for sub in list(flows_by_key(flow).values())[1:]}
        candidates = list({flow: key for key, flow in flows.items() if flow not in inner}.values())
    if len(candidates) == 1:
        return candidates[0]
    file = Path(module.__file__ or "").name
    if not candidates:
        raise FlowError(f'{file} defines no flow at its top level; add `flow = Flow("name")`')
    raise FlowError(f"{file} defines several flows; call the one to run `flow`")


def describe(error: BaseException) -> str:
    if isinstance(error, AcpqError):
        return well_formed(str(error))
    if isinstance(error, SystemExit):
        return f"it called sys.exit({error.code!r})"
    return one_line(well_formed(f"{type(error).__name__}: {error}".removesuffix(": ")), 500)


def user_frames(error: BaseException) -> str:
    """The traceback without our frames, or "" if none of the user's is in it."""
    report = traceback.TracebackException.from_exception(error)
    is_ours = isinstance(error, AcpqError)
    part: traceback.TracebackException | None = report
    while part:
        part.stack[:] = [frame for frame in part.stack if not _is_our_frame(frame.filename)]
        part = part.__cause__ or part.__context__
    if not report.stack and not isinstance(error, SyntaxError):
        return ""
    lines = report.stack.format() if is_ours else report.format()
    return well_formed("".join(lines)).rstrip()[-_FRAMES_CHARACTERS:]


def user_stack(frame: FrameType | None) -> str:
    """Where the user's code is now."""
    frames = [each for each in traceback.extract_stack(frame) if not _is_our_frame(each.filename)]
    # Leading standard-library frames were called by acpq, not by the user.
    while frames and frames[0].filename.startswith(f"{Path(traceback.__file__).parent}/"):
        del frames[0]
    return well_formed("".join(traceback.format_list(frames))).rstrip()[-_FRAMES_CHARACTERS:]


def _is_our_frame(file: str) -> bool:
    return file.startswith(_OURS) or "/acpq_worker/" in file or "/asyncio/" in file
