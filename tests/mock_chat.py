"""A chat-only server on loopback. Its tokenizer is its secret, and its model finds needles up to a planted reach."""

import json
import random
import re
import threading
import time
from contextlib import contextmanager

import mock_server

TEMPLATE_TOKENS = 9


def count_tokens(text):
    """Each digit and mark is a token, and so is each run of up to four letters."""
    return TEMPLATE_TOKENS + len(re.findall(r"[^\W\d]{1,4}|\S", text))


class Handler(mock_server.Handler):
    def do_GET(self):
        self.send(*((200, {"data": self.server.cards}) if self.server.cards else (404, {})))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.seen.append((time.monotonic(), body, self.headers["Authorization"]))
            server.flying += 1
            busy = server.flying > server.places
        reply = (429, {"error": {"message": "Too many at once"}}) if busy else self.reply(body)
        with server.lock:
            server.flying -= 1
        self.send(*reply)

    def reply(self, body):
        server, text = self.server, "\n".join(message["content"] for message in body["messages"])
        if self.path != "/v1/chat/completions":
            return 404, {}
        if special := server.intercept(body, text):
            return special
        budget, tokens = body.get("max_tokens") or body["max_completion_tokens"], count_tokens(text)
        if tokens + budget > server.window:
            if not server.truncates_to:
                return 400, {"error": {"message": server.refusal.format(window=server.window, asked=tokens + budget)}}
            text, tokens = text[-len(text) * server.truncates_to // tokens :], server.truncates_to
        time.sleep(server.delay)
        choice = {"message": server.message(self.answer(text)), "finish_reason": "stop"}
        usage = {"prompt_tokens": tokens, "completion_tokens": 8}
        return 200, {"model": server.says_it_is, "choices": [choice], "usage": usage}

    def answer(self, text):
        context, _, question = text.rpartition("Question:")
        name = re.search(r"the (\w+) project", question)
        found = name and re.search(rf"{name[1]} project is (\S+)\.", context)
        if not found or len(context.partition("\n\n")[2].strip()) > self.server.reach:
            return "I do not know."
        return f"{self.server.opening()} {found[1]}."


@contextmanager
def serving():
    with mock_server.Server(("127.0.0.1", 0), Handler) as mock:
        mock.seen, mock.flying, mock.places, mock.delay, mock.lock = [], 0, 10**6, 0, threading.Lock()
        mock.window, mock.reach, mock.truncates_to = 3000, 10**9, None
        mock.refusal = "This model's maximum context length is {window} tokens. However, you requested {asked} tokens."
        mock.cards, mock.says_it_is = [{"id": "secret"}, {"id": "other"}], "secret-2026-05-01"
        mock.message, mock.opening = lambda answer: {"content": answer}, lambda: "It is"
        mock.intercept, mock.random = lambda body, text: None, random.Random(0)
        mock.url = f"http://127.0.0.1:{mock.server_port}/v1"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()
