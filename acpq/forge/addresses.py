"""Finding a repository's forge from the URL of its remote."""

import re
from typing import Literal
from urllib.parse import SplitResult, quote, unquote, urlsplit

from msgspec import Struct

from acpq.errors import UsageError, suggest

ForgeKind = Literal["github", "gitea"]
FORGE_KINDS: tuple[ForgeKind, ...] = ("github", "gitea")

_GITHUB = "https://github.com"
_GITHUB_HOSTS = ("github.com", "www.github.com", "ssh.github.com")
_WEB_PORTS = {"http": 80, "https": 443}
_SSH_SCHEMES = ("ssh", "git+ssh", "ssh+git", "git")
_SCP_LIKE = re.compile(r"(?:[^/]*@)?(\[[^/\]]+\]|[^/:@]+):(?!:)(.*)")
_HOST = re.compile(r"[\w.-]+|[0-9a-f:.]+")
_NAME = re.compile(r"(?!\.\.?$)[\w.-]+")


class ForgeAddress(Struct, frozen=True):
    """A repository on a forge. It holds no credential, so it may be stored."""

    kind: ForgeKind
    server: str
    owner: str
    name: str

    @property
    def url(self) -> str:
        return f"{self.server}/{quote(self.owner)}/{quote(self.name)}"

    @property
    def git_url(self) -> str:
        return f"{self.url}.git"

    @property
    def api_url(self) -> str:
        if self.kind == "gitea":
            return f"{self.server}/api/v1"
        if self.server == _GITHUB or re.fullmatch(r"https://[\w-]+\.ghe\.com", self.server):
            return self.server.replace("://", "://api.")
        return f"{self.server}/api/v3"


def find_forge(origin: str, kind: str | None = None, web_url: str | None = None) -> ForgeAddress:
    """Errors never quote a URL, because it may hold a credential."""
    kinds = {str(each): each for each in FORGE_KINDS}
    if kind is not None and kind not in kinds:
        raise UsageError(f"--forge cannot be {kind!r}; {suggest(kind, kinds)}")
    remote = _split_remote(origin.strip())
    parts = [unquote(part) for part in remote.path.split("/") if part] if remote else []
    if remote is None or len(parts) < 2:
        raise UsageError(
            "origin is not a repository on a forge; its URL must be like "
            "https://HOST/OWNER/NAME or git@HOST:OWNER/NAME"
        )
    *folders, owner, name = parts
    name = name.removesuffix(".git")
    if not (_NAME.fullmatch(owner) and _NAME.fullmatch(name)):
        raise UsageError("origin's URL does not end in OWNER/NAME; check `git remote -v`")
    if web_url is not None:
        server = _given_server(web_url, f"/{owner}/{name}")
    elif remote.scheme in _WEB_PORTS:
        server = _server(remote, "".join(f"/{quote(folder)}" for folder in folders))
    else:  # The port and the folders of an ssh URL say nothing about the web server's.
        server = _server(urlsplit(f"https://{_host(remote)}"), "")
    if server == _GITHUB and kind == "gitea":
        raise UsageError("origin is on github.com, which is not Gitea; leave out --forge")
    if kind is None and server != _GITHUB:
        raise UsageError(
            f"cannot tell which kind of forge {server} is; give --forge github or --forge gitea, "
            "and --forge-url if that is not its web address"
        )
    return ForgeAddress(kinds[kind or "github"], server, owner, name)


def _split_remote(origin: str) -> SplitResult | None:
    if "://" not in origin and (found := _SCP_LIKE.fullmatch(origin)):
        origin = f"ssh://{found[1]}/{found[2]}"
    return _split(origin, (*_WEB_PORTS, *_SSH_SCHEMES))


def _split(url: str, schemes: tuple[str, ...]) -> SplitResult | None:
    try:
        split = urlsplit(url)
        is_valid = split.port != 0 and _HOST.fullmatch(split.hostname or "")
    except ValueError:
        return None
    # An @ after the host is the end of a password that has a /, ? or # in it.
    has_split_password = "@" in split.path + split.query + split.fragment
    return split if is_valid and split.scheme in schemes and not has_split_password else None


def _given_server(web_url: str, repository_path: str) -> str:
    """The repository's own page is accepted too, since that is what a browser shows."""
    if (split := _split(web_url.strip(), tuple(_WEB_PORTS))) is None:
        raise UsageError("--forge-url is no web address; give one like https://git.example.com")
    return _server(split, split.path.rstrip("/").removesuffix(".git").removesuffix(repository_path))


def _server(url: SplitResult, path: str) -> str:
    if url.hostname in _GITHUB_HOSTS:
        return _GITHUB
    port = "" if url.port in (None, _WEB_PORTS[url.scheme]) else f":{url.port}"
    return f"{url.scheme}://{_host(url)}{port}{path}"


def _host(url: SplitResult) -> str:
    host = url.hostname or ""
    return f"[{host}]" if ":" in host else host
