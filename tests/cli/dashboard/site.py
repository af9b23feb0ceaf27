"""A dashboard to test, and a browser to look at it."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.rig.tools import chromium

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Site:
    """Calling it makes a request as the page would, but for the headers given."""

    def __init__(self, user, url):
        self.user, self.url = user, url
        self.port, self.token = urlsplit(url).port, url.partition("#token=")[2]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.credentials = {}
        self.login = self("/api/session", {"token": self.token})
        cookie = self.login.headers["set-cookie"].partition(";")[0]
        self.credentials = {"cookie": cookie, "acpq-key": self.login.json["key"]}

    def __call__(self, path, body=None, headers=None):
        sent = {k: v for k, v in (self.credentials | (headers or {})).items() if v is not None}
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET" if body is None else "POST", path, data, sent)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def start(self, prompt, **fields):
        answer = self("/api/runs", {"prompt": prompt, "agent": self.user.agent(), **fields})
        assert answer.status == 200, answer.body
        return answer.json["runId"]


@contextmanager
def dashboard(user):
    try:
        yield Site(user, user("dashboard", "start", "--port", 0, "--format", "json").json["url"])
    finally:
        user("dashboard", "stop")
    said = (user.home / "dashboard/dashboard.log").read_text()
    assert not said, said[-5000:]


@contextmanager
def open_browser():
    path = chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
