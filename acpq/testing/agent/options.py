"""The scripted agent's command line: behaviour that holds for the whole process."""

import argparse
from collections.abc import Callable
from typing import Any

from acpq.testing.agent.wire import INTERNAL_ERROR


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _method_and_code(text: str) -> tuple[str, int]:
    method, _, code = text.partition("=")
    return method, int(code or INTERNAL_ERROR)


def _method_and_seconds(text: str) -> tuple[str, float]:
    method, seconds = text.split("=")
    return method, float(seconds)


def _option_and_values(text: str) -> tuple[str, list[str]]:
    option, values = text.split("=", 1)
    return option, values.split(",")


def option_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m acpq.testing.agent",
        description="An ACP agent that plays scripts. No model is involved.",
    )
    add = parser.add_argument

    def switch(flag: str, purpose: str) -> None:
        add(flag, action="store_true", help=purpose)

    def repeatable(flag: str, shape: str, purpose: str, parse: Callable[[str], Any] = str) -> None:
        purpose += "; repeatable"
        add(flag, metavar=shape, type=parse, action="append", default=[], help=purpose)

    def listed(flag: str, default: str, purpose: str) -> None:
        add(flag, metavar="A,B", type=_names, default=default, help=f"{purpose} ({default})")

    switch("--demo", "answer prompts that have no script as the demo agent")
    add("--rules", metavar="FILE", help="scripts for prompts that carry none")
    add("--log", metavar="FILE", help="append frames and turns as JSON lines")
    add("--state", metavar="DIR", help="keep sessions and counts here, across processes")
    switch("--lock-sessions", "refuse, with -32603, a session that another process has open")
    switch("--keep-locks", "with --lock-sessions, hold a closed session's lock until the exit")
    switch("--forget-cost", "count a restored session's cost from zero")
    switch("--hide-cost", "do not say what a session has cost on restoring it")
    switch("--free", "report the session's cost after each turn, even if that is 0")
    add(
        "--name",
        metavar="NAME",
        default="acpq-scripted-agent",
        help="the name to give in agentInfo",
    )

    listed("--capabilities", "load,resume,close,list", "methods to offer; others get -32601")
    listed("--prompt-capabilities", "image,audio,embeddedContext", "content to accept")
    listed("--modes", "default,plan,auto", "modes to offer")
    listed("--models", "small,large", "values of the config option 'model'")
    repeatable("--option", "ID=A,B", "offer another config option", _option_and_values)
    repeatable("--auth", "ID", "offer an authentication method")
    switch("--require-auth", "answer session methods with -32000 until authenticate")
    add("--protocol-version", metavar="N", type=int, default=1, help="answer initialize with this")

    repeatable(
        "--fail",
        "METHOD[=CODE]",
        "answer a method with an error, -32603 by default",
        _method_and_code,
    )
    repeatable("--delay", "METHOD=SECONDS", "answer a method late", _method_and_seconds)
    repeatable("--hang", "METHOD", "never answer a method")
    repeatable("--crash", "METHOD", "write to stderr and exit with 1 on receiving a method")
    switch("--banner", "start by printing a banner, a blank line and 42 on stdout")
    switch("--early-updates", "send available_commands_update before answering session/new")
    add("--stale-chunk", metavar="TEXT", help="say this 50 ms after the response to session/load")
    switch("--stubborn", "outlive the end of stdin, and ignore SIGTERM")
    return parser


def parse_options() -> argparse.Namespace:
    parser = option_parser()
    options = parser.parse_args()
    if options.lock_sessions and not options.state:
        parser.error("--lock-sessions needs --state")
    return options
