"""A scripted model on loopback, for real coding agents to talk to.

It speaks OpenAI's chat completions and Responses, Anthropic's Messages and Gemini's
generateContent; `model_script` says what it answers. In a test: `with MockModel() as model`.
As a process: `python -m tests.rig.mock_model`, which prints its URL.
"""

import argparse
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig.model_apis import APIS_BY_PATH_SUFFIX, INPUT_TOKENS, GenerateContent
from tests.rig.model_script import next_step, offered_tools, tool_call

ERROR_KINDS = {401: "authentication_error", 429: "rate_limit_error"}


class MockModel(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, port=0, log=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # one record for each request, and one for each stream dropped
        self._log = log

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def record(self, **fields):
        record = {"time": time.time(), **fields}
        self.requests.append(record)
        if self._log:
            with open(self._log, "ab", buffering=0) as log:
                log.write(json.dumps(record).encode() + b"\n")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        """Stay quiet: the server keeps a record of its own."""

    def do_GET(self):
        self._record()
        self._reply({"object": "list", "data": [], "models": []})

    do_HEAD = do_GET

    def do_POST(self):
        size = int(self.headers.get("content-length", 0))
        request = json.loads(self.rfile.read(size) or "{}")
        path = self.path.partition("?")[0]
        api = next((api for end, api in APIS_BY_PATH_SUFFIX.items() if path.endswith(end)), None)
        if api is None:
            self._record()
            if path.endswith(("count_tokens", ":countTokens")):
                self._reply({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
            else:
                self._reply({"error": {"message": "unknown path"}}, 404)
            return
        model = request.get("model", "mock")
        tools = offered_tools(request)
        step, results = next_step(request)
        self._record(model=model, size=size, tools=list(tools), step=step, results=results)
        answer = api(model, step, tool_call(step, tools))
        try:
            if "status" in step:
                self._fail(step, numeric_code=api is GenerateContent)
            elif request.get("stream") or path.endswith(":streamGenerateContent"):
                self._stream(answer)
            else:
                self._reply(answer.whole())
        except ConnectionError:
            self._record(aborted=True)

    def _record(self, **fields):
        self.server.record(method=self.command, path=self.path, **fields)

    def _fail(self, step, numeric_code):
        status = step["status"]
        kind = ERROR_KINDS.get(status, "api_error")
        error = {
            "type": kind,
            "code": status if numeric_code else kind,
            "message": f"mock {status}",
        }
        self._reply({"type": "error", "error": error}, status, step.get("headers"))

    def _reply(self, body, status=200, headers=None):
        data = json.dumps(body).encode()
        about = {"content-type": "application/json", "content-length": len(data)}
        self._start_response(status, about | (headers or {}))
        if self.command != "HEAD":
            self.wfile.write(data)

    def _stream(self, answer):
        self._start_response(200, {"content-type": "text/event-stream"})
        for event in answer.events():
            name = f"event: {event['type']}\n" if answer.names_its_events else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())

    def _start_response(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.rig.mock_model", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    parser.add_argument("--log", help="append a JSON line for each request")
    options = parser.parse_args()
    with MockModel(options.port, options.log) as model, contextlib.suppress(KeyboardInterrupt):
        print(model.url, flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
