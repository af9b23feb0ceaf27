"""The flags that `acpq coordinator`, `acpq worker` and `acpq up` have for monitoring."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from acpq.errors import UsageError
from acpq_cli.parsing.parameters import Option

LogFormat = Annotated[Literal["text", "json"], Option(help="The format of the log on stderr.")]


@dataclass
class MetricsFlags:
    metrics_port: Annotated[
        int | None,
        Option(min=1, max=65535, metavar="PORT", help="Serve /metrics, /healthz and /readyz."),
    ] = None
    metrics_host: Annotated[
        str | None, Option(metavar="ADDRESS", help="The address of the metrics port. [127.0.0.1]")
    ] = None

    def __post_init__(self) -> None:
        if self.metrics_host is not None and self.metrics_port is None:
            raise UsageError("--metrics-host alone serves nothing; give --metrics-port too")

    @property
    def address(self) -> tuple[str, int] | None:
        return (self.metrics_host or "127.0.0.1", self.metrics_port) if self.metrics_port else None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}
