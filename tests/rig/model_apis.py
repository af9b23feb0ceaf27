"""One answer of the scripted model in each provider's format, whole or as a stream of events."""

import json
import time
import uuid

INPUT_TOKENS = 1000
OUTPUT_TOKENS = 50
TOTAL_TOKENS = INPUT_TOKENS + OUTPUT_TOKENS


def _new_id(prefix):
    return prefix + uuid.uuid4().hex[:20]


class Answer:
    """A tool call if there is one, else the step's text. Subclasses add `whole` and `events`."""

    names_its_events = False

    def __init__(self, model, step, call):
        self.model = model
        self.step = step
        self.call = call

    def chunks(self):
        for number in range(self.step.get("repeat", 1)):
            yield self.step.get("say", "no matching tool").replace("{n}", str(number))
            time.sleep(self.step.get("delay", 0))


class ChatCompletions(Answer):
    def whole(self):
        content = self._tool_calls() if self.call else {"content": "".join(self.chunks())}
        message = {"role": "assistant", **content}
        return self._envelope("chat.completion") | self._ending(message=message)

    def events(self):
        envelope = self._envelope("chat.completion.chunk")
        deltas = [self._tool_calls()] if self.call else ({"content": c} for c in self.chunks())
        for number, delta in enumerate(deltas):
            role = {} if number else {"role": "assistant"}
            yield envelope | {
                "choices": [{"index": 0, "delta": role | delta, "finish_reason": None}]
            }
        yield envelope | self._ending(delta={})
        yield "[DONE]"

    def _envelope(self, kind):
        created = int(time.time())
        return {"id": _new_id("chatcmpl-"), "object": kind, "created": created, "model": self.model}

    def _tool_calls(self):
        function = {"name": self.call.name, "arguments": json.dumps(self.call.arguments)}
        call = {"index": 0, "id": _new_id("call_"), "type": "function", "function": function}
        return {"tool_calls": [call]}

    def _ending(self, **choice):
        reason = "tool_calls" if self.call else "stop"
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": TOTAL_TOKENS,
        }
        return {"choices": [{"index": 0, "finish_reason": reason, **choice}], "usage": usage}


class Responses(Answer):
    names_its_events = True

    def whole(self):
        return list(self.events())[-1]["response"]

    def events(self):
        response = {
            "id": _new_id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model,
        }
        yield self._event("created", response=response | {"status": "in_progress", "output": []})
        item = yield from (self._function_call() if self.call else self._message())
        yield self._event("output_item.done", output_index=0, item=item)
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": TOTAL_TOKENS,
        }
        ending = {"status": "completed", "output": [item], "usage": usage}
        yield self._event("completed", response=response | ending)

    def _function_call(self):
        namespace, _, name = self.call.name.rpartition(".")
        item = {
            "type": "function_call",
            "id": _new_id("fc_"),
            "call_id": _new_id("call_"),
            "name": name,
            **({"namespace": namespace} if namespace else {}),
            "status": "completed",
        }
        yield self._event("output_item.added", output_index=0, item=item | {"arguments": ""})
        return item | {"arguments": json.dumps(self.call.arguments)}

    def _message(self):
        item = {"type": "message", "id": _new_id("msg_"), "role": "assistant", "content": []}
        yield self._event("output_item.added", output_index=0, item=item)
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        text = ""
        for chunk in self.chunks():
            text += chunk
            yield self._event("output_text.delta", **place, delta=chunk)
        return item | {"content": [{"type": "output_text", "text": text, "annotations": []}]}

    def _event(self, kind, **fields):
        return {"type": f"response.{kind}", **fields}


class Messages(Answer):
    names_its_events = True

    def whole(self):
        content = {"input": self.call.arguments} if self.call else {"text": "".join(self.chunks())}
        return self._message() | {"content": [self._empty_block() | content], **self._stop()}

    def events(self):
        yield {"type": "message_start", "message": self._message()}
        yield {"type": "content_block_start", "index": 0, "content_block": self._empty_block()}
        if self.call:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(self.call.arguments)}]
        else:
            deltas = ({"type": "text_delta", "text": chunk} for chunk in self.chunks())
        for delta in deltas:
            yield {"type": "content_block_delta", "index": 0, "delta": delta}
        yield {"type": "content_block_stop", "index": 0}
        usage = {"output_tokens": OUTPUT_TOKENS}
        yield {"type": "message_delta", "delta": self._stop(), "usage": usage}
        yield {"type": "message_stop"}

    def _message(self):
        return {
            "id": _new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "stop_reason": None,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0},
        }

    def _empty_block(self):
        if self.call:
            return {
                "type": "tool_use",
                "id": _new_id("toolu_"),
                "name": self.call.name,
                "input": {},
            }
        return {"type": "text", "text": ""}

    def _stop(self):
        return {"stop_reason": "tool_use" if self.call else "end_turn"}


class GenerateContent(Answer):
    def whole(self):
        return self._ending(list(self._parts()))

    def events(self):
        for part in self._parts():
            yield self._candidate([part])
        yield self._ending([{"text": ""}])

    def _parts(self):
        if self.call:
            return [{"functionCall": {"name": self.call.name, "args": self.call.arguments}}]
        return ({"text": chunk} for chunk in self.chunks())

    def _candidate(self, parts, **fields):
        return {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **fields}]
        }

    def _ending(self, parts):
        usage = {
            "promptTokenCount": INPUT_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": TOTAL_TOKENS,
        }
        return self._candidate(parts, finishReason="STOP") | {"usageMetadata": usage}


APIS_BY_PATH_SUFFIX = {
    "/chat/completions": ChatCompletions,
    "/responses": Responses,
    "/messages": Messages,
    ":generateContent": GenerateContent,
    ":streamGenerateContent": GenerateContent,
}
