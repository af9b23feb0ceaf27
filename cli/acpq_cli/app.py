"""Making typer commands of the functions that `verbs` lists."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer._click.exceptions import ClickException

from acpq.errors import UsageError
from acpq_cli.parameters import Argument, Command, Option, Parameter
from acpq_cli.verbs import COMMANDS, GROUPS

_HELP = """Coding agents as durable, distributed jobs.

Flags go before or after the verb, and an agent's name may come first.

\b
Examples:
  acpq demo exec "hello"
  acpq codex --approve-all exec "fix the failing test"
  acpq submit flow.py -a claude
"""


def run_command(command: str, arguments: list[str]) -> int:
    app = _typer()
    app.command()(_callback(command))
    return _invoke(app, f"acpq {command}", arguments)


def parameters_of(command: str) -> list[Any]:
    app = _typer()
    app.command()(_callback(command))
    return list(typer.main.get_command(app).params)


def help_of(command: str) -> str:
    app = _typer()
    app.command()(_callback(command))
    built = typer.main.get_command(app)
    return built.get_help(built.make_context(f"acpq {command}", [], resilient_parsing=True))


def read_line(command: str, arguments: list[str]) -> dict[str, Any]:
    """Each parameter's value, without running the command."""
    values: dict[str, Any] = {}
    app = _typer()
    app.command()(_callback(command, values.update))
    _invoke(app, f"acpq {command}", arguments)
    return values


def show_help(group: str) -> int:
    return _invoke(whole_app(), "acpq", [*group.split(), "--help"])


def whole_app() -> typer.Typer:
    root = _typer(help=_HELP)
    groups = {}
    for name, (purpose, _) in GROUPS.items():
        example = next(command for command in COMMANDS if command.startswith(f"{name} "))
        groups[name] = _typer(help=f"{purpose}\n\nExample: acpq {example} --help")
        root.add_typer(groups[name], name=name)
    for command in COMMANDS:
        group, _, name = command.rpartition(" ")
        groups.get(group, root).command(name)(_callback(command))
    return root


def _typer(**settings: Any) -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


def _invoke(app: typer.Typer, name: str, arguments: list[str]) -> int:
    try:
        code = typer.main.get_command(app).main(arguments, name, standalone_mode=False)
    except ClickException as error:
        cause = " ".join(error.format_message().split()).rstrip(".").replace("Value error, ", "")
        raise UsageError(f"{cause[0].lower()}{cause[1:]}; see `{name} --help`") from None
    except typer.Abort:
        raise KeyboardInterrupt from None
    return code or 0


def _callback(name: str, instead: Callable[..., Any] | None = None) -> Callable[..., Any]:
    command = Command(name)

    def callback(**values: Any) -> Any:
        return (instead or command.call)(**values)

    parameters = [_for_typer(parameter) for parameter in command.parameters]
    callback.__doc__ = command.function.__doc__
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return callback


def _for_typer(parameter: Parameter) -> inspect.Parameter:
    name, kind, role, default = parameter
    if isinstance(role, Option):
        role = typer.Option(*role.names, **role.settings)
    elif isinstance(role, Argument):
        role = typer.Argument(**role.settings)
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=Annotated[kind, role])
