"""Making typer commands of the functions that `registry` lists."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer._click.exceptions import ClickException
from typer.core import TyperCommand

from acpq.errors import UsageError
from acpq_cli.parsing.command import CliCommand
from acpq_cli.parsing.parameters import Argument, Option, Parameter

# Here an empty value means none, off or from the start, or is the very text to pass on.
_MAY_BE_EMPTY = frozenset({"--cursor", "--message", "value"})


def _may_be_empty(names: list[str]) -> bool:
    from acpq.client.loops.options import LOOP_OPTIONS

    flags = {row.flag for row in LOOP_OPTIONS.values() if row.may_be_empty}
    return not (_MAY_BE_EMPTY | flags).isdisjoint(names)


class _NoEmptyValues(TyperCommand):
    """An unset shell variable must not pass for "all", "no limit" or the current directory."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, list(args))
        # As they were written, since an empty path has by now become ".".
        written, _, _ = self.make_parser(ctx).parse_args(list(args))
        for parameter in self.params:
            value = written.get(parameter.name or "")
            is_argument = parameter.param_type_name == "argument"
            is_empty = value == "" or (not is_argument and isinstance(value, list) and "" in value)
            if not is_empty or _may_be_empty(parameter.opts):
                continue
            if is_argument:
                name = (parameter.metavar or parameter.opts[0]).strip("[]").upper()
                raise UsageError(f"the argument {name} cannot be ''; give a value")
            flags = {word.partition("=")[0] for word in args}.intersection(parameter.opts)
            flag = min(flags or parameter.opts)
            raise UsageError(f"{flag} cannot be ''; give a value, or leave the flag out")
        return rest


def run_command(command: str, arguments: list[str]) -> int:
    app = _typer()
    app.command(cls=_NoEmptyValues)(_callback(command))
    return _invoke(app, f"acpq {command}", arguments)


def command_of(command: str) -> Any:
    app = _typer()
    app.command(cls=_NoEmptyValues)(_callback(command))
    return typer.main.get_command(app)


def parameters_of(command: str) -> list[Any]:
    return list(command_of(command).params)


def help_of(command: str) -> str:
    built = command_of(command)
    return str(built.get_help(built.make_context(f"acpq {command}", [], resilient_parsing=True)))


def read_line(command: str, arguments: list[str]) -> dict[str, Any]:
    """Each parameter's value, without running the command."""
    values: dict[str, Any] = {}
    app = _typer()
    app.command(cls=_NoEmptyValues)(_callback(command, values.update))
    _invoke(app, f"acpq {command}", arguments)
    return values


def _typer() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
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
    command = CliCommand(name)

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
