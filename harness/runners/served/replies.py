"""Classifies every reply of a server, and reads its errors and headers. A server's text is shown without the key."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto

import httpx

# As OpenAI, Anthropic, Google, vLLM, SGLang, llama.cpp, TGI, Ollama and LM Studio word it.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window|limit)|too (long|many tokens)|max(imum)?[ _](prompt|model|input)[ _]len"
    r"|exceeds? .{0,40}(maximum|limit|length)|reduce the length|longer than"
    r"|inputs?\b.{0,60}must (be|have) (<|less than|at most)",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate.?limit|per (min|hour|day)", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient.(quota|credit|funds|balance)|credit balance|billing.hard.limit", re.IGNORECASE)
_MODERATION = re.compile(r"moderation|flagged|content.?(policy|filter|management)", re.IGNORECASE)
_FINISHED = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence")
_OUT_OF_TOKENS = ("length", "max_tokens", "model_length")
_INTERRUPTED = ("error", "abort", "network_error", "insufficient_system_resource")
# A reply that ends for length may be short of the budget by this many tokens, and by an eighth of it at most.
_MAX_SHORTFALL = 8
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class ReplyKind(Enum):
    ANSWER = auto()
    CUT_OFF = auto()  # by the study's budget; it is graded as such
    REFUSED = auto()  # by the model or a filter; the prompt is missing
    REJECTED = auto()  # as a request, or ended by a limit of the server's; the prompt is missing
    OVERFLOW = auto()
    RETRY = auto()
    NO_CREDIT = auto()  # this and the following kinds end the run
    UNAUTHORIZED = auto()
    NOT_FOUND = auto()


def classify_error(response: httpx.Response) -> ReplyKind:
    """Classify a response whose status is not 2xx. Servers reuse statuses, so the text decides first."""
    status, text = response.status_code, response.text
    is_rate_limit = status in (400, 403, 413) and _RATE_LIMIT.search(text)
    # An overflow comes first, for its error may quote the prompt, which may hold any of the other words.
    if status in (400, 422) and _TOO_LONG.search(text) and not is_rate_limit:
        return ReplyKind.OVERFLOW
    if status == 402 or (response.is_client_error and _NO_CREDIT.search(text)):
        return ReplyKind.NO_CREDIT
    if status in (400, 403, 422, 451) and _MODERATION.search(text):
        return ReplyKind.REFUSED
    if status in (408, 429) or response.is_server_error or is_rate_limit:
        return ReplyKind.RETRY
    if status in (401, 403):
        return ReplyKind.UNAUTHORIZED
    if status in (404, 405) or response.is_redirect:
        return ReplyKind.NOT_FOUND
    return ReplyKind.OVERFLOW if status == 413 else ReplyKind.REJECTED


def classify_choice(
    finish_reason: str | None, budget: int = 0, token_count: int | None = None, total_count: int | None = None
) -> ReplyKind:
    """Classify a generation. `total_count` includes reasoning that `token_count` omits, and the budget may or may not.

    An unknown `finish_reason` is no answer.
    """
    reason = (finish_reason or "").lower()
    if reason in _INTERRUPTED:
        return ReplyKind.RETRY
    if reason in _FINISHED:
        # Some proxies report an exhausted budget as a normal end.
        return ReplyKind.CUT_OFF if token_count is not None and token_count >= budget else ReplyKind.ANSWER
    if reason not in _OUT_OF_TOKENS:
        return ReplyKind.REFUSED
    is_short = total_count is not None and total_count < budget - min(_MAX_SHORTFALL, budget // 8)
    return ReplyKind.REJECTED if is_short else ReplyKind.CUT_OFF


def error_text(response: httpx.Response) -> str:
    """The message inside the usual JSON, or else the whole body."""
    try:
        found = response.json()
    except ValueError:
        return response.text
    found = found[0] if isinstance(found, list) and found else found
    for key in ("error", "detail", "message"):
        found = found.get(key, found) if isinstance(found, dict) else found
    return found if isinstance(found, str) else response.text


def asked_pause(response: httpx.Response) -> float:
    """Seconds, from Retry-After or from a rate limit that is used up."""
    headers, pauses = response.headers, [_retry_after(response.headers.get("Retry-After", "0").strip())]
    for limit in ("requests", "tokens"):
        if headers.get(f"x-ratelimit-remaining-{limit}") == "0":
            parts = re.findall(r"(\d+(?:\.\d+)?)(ms|s|m|h)", headers.get(f"x-ratelimit-reset-{limit}", ""))
            pauses.append(sum(float(number) * _UNITS[unit] for number, unit in parts))
    return max(pauses)


def without_key(text: str, key: str) -> str:
    """A server may echo the key, with any of its characters escaped for JSON, a URL or HTML."""
    return re.sub("".join(map(_spellings, key)), "[key]", text, flags=re.IGNORECASE) if key else text


def _spellings(character: str) -> str:
    code = ord(character)
    escapes = [rf"\\+u{code:04x}", f"%{code:02x}", f"&#x0*{code:x};", f"&#0*{code};"]
    named = [] if character.isalnum() else ["&[a-z]+;"]
    return "(?:" + "|".join([*escapes, *named, rf"\\{{0,8}}{re.escape(character)}"]) + ")"


def _retry_after(value: str) -> float:
    """The header gives seconds or a date."""
    try:
        if value.replace(".", "", 1).isdigit():
            return float(value)
        return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0
