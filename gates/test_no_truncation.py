"""A server that drops the start of a long prompt, and says nothing, looks exactly like a model with a short reach."""

import pytest

from ctxgate.gates.support import require

RAISE_IT = "its context is shorter than the model's window. Raise it (OLLAMA_CONTEXT_LENGTH on Ollama), or"


@pytest.mark.needs("a server that tokenizes")
def test_no_truncation(subject, longest, record_property):
    require(
        subject.record.window_source != "truncation",
        expected=f"the server of {subject.name} to refuse a prompt that is too long",
        seen=f"it read at most {subject.record.window:,} tokens, and silently dropped the rest",
        cause=f"{RAISE_IT} set models.{subject.name}.window to what it holds.",
    )
    read, unread = subject.tokens_read(longest)
    require(
        not unread,
        expected=f"as many tokens in {longest.id} as in its two halves",
        seen=f"the server read {read:,} tokens, and silently dropped {unread:,} or more",
        cause=f"{RAISE_IT} lower the study's window.",
    )
    record_property("seen", f"a prompt of {read:,} tokens counts as much as its two halves")
