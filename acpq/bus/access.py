"""A broker's address and credentials, and the errors for a refused connection."""

import logging
import re
import ssl
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, urlsplit

import nats.errors
from nats.aio.client import RawCredentials

from acpq.errors import BrokerError, DeniedError, UsageError

ClusterRole = Literal["client", "worker", "coordinator"]

JETSTREAM_API = "$JS.API."
# The client and worker accounts reach JetStream under this prefix, because `$JS.API` in those
# accounts means their own JetStream, which has no streams.
IMPORTED_API = "acpq.api."

# nats-py sets off this warning whenever a broker closes a TLS connection.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


def imported(subject: str) -> str:
    if subject.startswith(JETSTREAM_API):
        return IMPORTED_API + subject.removeprefix(JETSTREAM_API)
    return subject


def is_inbox(subject: str) -> bool:
    return re.fullmatch(r"_INBOX(\.[a-z0-9]{1,32}){1,8}", subject) is not None


class BrokerAddress(NamedTuple):
    urls: tuple[str, ...]
    token: str | None = None
    login: tuple[str, str] | None = None  # a user and a password
    creds: str | None = None  # the text of a NATS credentials file
    authority: str | None = None  # certificates in PEM, trusted in place of the system's
    role: ClusterRole | None = None  # known only from a cluster file
    source: str = "ACPQ_URL"  # the setting to check when it does not work

    @classmethod
    def parse(cls, text: str, source: str = "ACPQ_URL") -> "BrokerAddress":
        """Parse comma-separated URLs. Credentials in one URL apply to all of them."""
        urls, token, login = [], None, None
        for url in text.split(","):
            try:
                parts = urlsplit(url.strip())
                is_valid = parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0
            except ValueError:
                is_valid = False
            # Whatever follows the host may be the rest of a password, and must not be shown.
            if not is_valid or parts.path.strip("/") or parts.query or parts.fragment:
                raise UsageError(
                    f"{source} is not valid; write an address like nats://127.0.0.1:4222 or "
                    "tls://USER:PASSWORD@HOST:4222, with any / ? # , in a secret percent-encoded"
                )
            urls.append(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}")
            if parts.password is not None:
                login = (unquote(parts.username or ""), unquote(parts.password))
            elif parts.username:
                token = unquote(parts.username)
        return cls(tuple(urls), token, login, source=source)

    def __repr__(self) -> str:
        """Without credentials, so that it is fit for messages and logs."""
        return ", ".join(self.urls)

    @property
    def inboxes(self) -> str:
        """The prefix of this role's reply subjects."""
        return f"_INBOX.{self.role}" if self.role else "_INBOX"

    def local_subject(self, subject: str) -> str:
        """The subject's name in this role's account."""
        return imported(subject) if self.role in ("client", "worker") else subject

    def connect_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"token": self.token}
        if self.creds:
            options["user_credentials"] = RawCredentials(self.creds)
        if self.login:
            options["user"], options["password"] = self.login
        if self.authority or any(url.startswith("tls:") for url in self.urls):
            # Given a context, nats-py sends nothing in plain text, on reconnecting either.
            options["tls"] = ssl.create_default_context(cadata=self.authority)
        return options

    def refusal(self, error: BaseException) -> BrokerError | None:
        """Why a connection failed, if trying again would not help."""
        broker = f"the broker at {self}"
        if isinstance(error, ssl.SSLCertVerificationError):
            setting = self.source if self.role else "the host's name, and ACPQ_CA"
            why = error.verify_message.rstrip(".")
            return BrokerError(f"cannot trust the certificate of {broker} ({why}); check {setting}")
        if isinstance(error, nats.errors.SecureConnWantedError):
            return BrokerError(
                f"{broker} offers no TLS, so nothing was sent to it; "
                f"turn on TLS there, or check {self.source}"
            )
        if "authorization" not in str(error).lower():
            return None
        if self.token or self.login or self.creds:
            setting = "ACPQ_CREDS" if self.creds else self.source
            return BrokerError(f"{broker} refused our credentials; check {setting}")
        return BrokerError(
            f"{broker} wants credentials; put them in ACPQ_URL, or set ACPQ_CLUSTER or ACPQ_CREDS"
        )

    def denial(self, subject: str) -> DeniedError:
        who = f"a {self.role}" if self.role else "these credentials"
        advice = (
            "point ACPQ_CLUSTER at the file of the role that does this"
            if self.role
            else "permit it in the broker's configuration"
        )
        return DeniedError(f"the broker does not permit {who} to use {subject}; {advice}")
