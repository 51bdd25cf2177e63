"""A completions server on loopback. By default its models copy, as the copycat backend does."""

import json
import random
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import copycat
import numpy as np
from tokenizers import Tokenizer


def next_logprobs(ids, size):
    """The logprobs of a model that has no sense, but always the same."""
    return -20 * np.random.default_rng(ids).random(size)


class Server(ThreadingHTTPServer):
    request_queue_size = 256


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/props":
            return self.send(*((200, self.server.props) if self.server.props else (404, {})))
        self.send(200, {"data": [{"id": name, **self.server.card} for name in self.server.tokenizers]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.seen.append((time.monotonic(), body, self.headers["Authorization"]))
            step = server.script.pop(0) if server.script else None
            if server.flying >= server.places:
                server.refused += 1
                return self.send(429, {})
            server.flying += 1
            server.most = max(server.most, server.flying)
        time.sleep(1 if step == "hang" else server.delay)
        with server.lock:
            server.flying -= 1
        if callable(step):
            step()
        elif isinstance(step, tuple):
            self.send(*step)
        elif server.fails(body):
            self.send(500, {"error": {"message": "not UTF-8"}})
        elif self.path == "/generate" and server.engine == "sglang":
            scores = self.scores("wide", body["input_ids"])
            listed = [[scores[token], token, None] for token in body["token_ids_logprob"] if token in scores]
            self.send(
                200, {"meta_info": {"prompt_tokens": len(body["input_ids"]), "output_token_ids_logprobs": [listed]}}
            )
        elif "logprobs" in body:
            ids = [1] * (server.fault == "bos") + body["prompt"]
            self.send(200, {"choices": [{"logprobs": self.logprobs(body, ids)}], "usage": {"prompt_tokens": len(ids)}})
        elif step is None:
            self.send(200, {"model": server.says_it_is or body["model"], **self.completion(body)})

    def scores(self, model, ids):
        """By token, the likeliest first."""
        scores = self.server.next_logprobs(ids, self.server.tokenizers[model].get_vocab_size())
        return {int(token): scores[token] for token in np.argsort(-scores) if token != self.server.withholds}

    def logprobs(self, body, ids):
        engine, scores = self.server.engine, self.scores(body["model"], ids)
        top = list(scores)[: body["logprobs"]]
        if engine == "llamacpp":
            return {"content": [{"top_logprobs": [{"id": token, "logprob": scores[token]} for token in top]}]}
        assert body["logprobs"] <= 20
        if body.get("echo"):
            last = self.scores(body["model"], ids[:-1]).get(ids[-1])
            return {"token_logprobs": [None, *[-1.0] * (len(ids) - 2), last, scores[top[0]]]}
        listed = [top[0], *body["logprob_token_ids"]] if engine == "vllm" else top
        return {"top_logprobs": [{f"token_id:{token}": scores[token] for token in listed if token in scores}]}

    def completion(self, body):
        server, new = self.server, []
        tokenizer = server.tokenizers[body["model"]]
        ids = {"bos": [1, *body["prompt"]], "truncates": body["prompt"][-250:]}.get(server.fault, body["prompt"])
        if server.reader:
            text = server.reader(body["model"], tokenizer.decode(ids), body["max_tokens"])
            choice = (
                {"text": text[0], "finish_reason": "length"}
                if isinstance(text, tuple)
                else {"text": text, "finish_reason": "stop"}
            )
            made = text[1] if isinstance(text, tuple) else 5
            return {"choices": [choice], "usage": {"prompt_tokens": len(ids), "completion_tokens": made}}
        while len(new) < body["max_tokens"]:
            new.append(
                server.random.randrange(50, 200) if server.fault == "samples" else copycat.next_token(ids + new, 100)
            )
        return {
            "choices": [{"text": tokenizer.decode(new), "finish_reason": "length"}],
            "usage": {"prompt_tokens": len(ids)},
        }

    def send(self, status, body, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(folders):
    """`reader(model, prompt, budget)` answers in place of the copycat: text, or (text, tokens) if it is cut off."""
    with Server(("127.0.0.1", 0), Handler) as mock:
        mock.tokenizers = {name: Tokenizer.from_file(str(path / "tokenizer.json")) for name, path in folders.items()}
        mock.seen, mock.script, mock.fault, mock.delay, mock.flying, mock.most = [], [], "", 0, 0, 0
        mock.reader, mock.card, mock.says_it_is = None, {}, None
        mock.places, mock.refused, mock.props, mock.fails = 10**6, 0, None, lambda body: False
        mock.engine, mock.withholds, mock.next_logprobs = None, None, next_logprobs
        mock.lock, mock.random, mock.url = threading.Lock(), random.Random(0), f"http://127.0.0.1:{mock.server_port}/v1"
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.shutdown()
