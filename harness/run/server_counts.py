"""Asks chat servers for what a tokenizer would tell: a window, and the tokens of a text. Nothing is paid for twice."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ctxgate.harness.run.spending import Spending
from ctxgate.harness.run.window_search import NoWindowFound, Truncates, WindowSearch
from ctxgate.harness.runners.contract import Failure, Sent
from ctxgate.harness.runners.roster import Roster
from ctxgate.records.digests import short_digest
from ctxgate.records.errors import CtxgateError, printable
from ctxgate.records.manifest import ModelRecord, WindowSource
from ctxgate.records.writing import append_line, whole_lines
from ctxgate.tasks.contract import Text

# For a plan that is shown before any request: the bytes of UTF-8 in a token, and the tokens of a template.
ASSUMED_BYTES, ASSUMED_TEMPLATE = 3.5, 20


class _Count(BaseModel):
    prompt: str  # a digest
    tokens: int


class ServerCounts:
    def __init__(
        self,
        roster: Roster,
        path: Path,
        spending: Spending,
        earlier: dict[str, ModelRecord],
        *,
        sends: bool,
        restricted: bool,
    ) -> None:
        """`earlier` has the models whose windows must not move. Unless it `sends`, what is not stored is assumed."""
        self._roster, self._path, self._spending, self._earlier, self._sends = roster, path, spending, earlier, sends
        self._restricted = restricted
        self._identity = cache(lambda model: short_digest(self._runner(model).identity()))
        self._known = {count.prompt: count.tokens for count in whole_lines(path, _Count)}
        self._windows: dict[str, tuple[int, WindowSource]] = {}
        self._announced: set[str] = set()
        self.assumed: set[str] = set()
        """The models for which some count is only assumed."""

    def window(self, model: str) -> tuple[int, WindowSource]:
        if model not in self._windows:
            self._windows[model] = self._find_window(model)
        return self._windows[model]

    def listed_window(self, model: str) -> int | None:
        if self._sends:
            return self._runner(model).listed_window()
        return self._earlier[model].advertised_window if model in self._earlier else None

    def counts(self, model: str, texts: Sequence[Text]) -> list[int] | None:
        """None if the server refuses one of them for its length, or does not read it all."""
        prompts = [self._roster.codecs[model].turns(text) for text in texts]
        new = [prompt for prompt in dict.fromkeys(prompts) if self._key(model, prompt) not in self._known]
        if new and not self._sends:
            self.assumed.add(model)
            return [ASSUMED_TEMPLATE + round(len("".join(prompt).encode()) / ASSUMED_BYTES) for prompt in prompts]
        if new:
            # Each is also asked in two halves.
            self._spending.require_room(model, Sent(3 * len(new), 2 * sum(len("".join(prompt)) for prompt in new)))
            self._announce(model)
        # The first goes alone: if it is too long, the others are too.
        if not all(self._count_whole(model, batch) for batch in (new[:1], new[1:]) if batch):
            return None
        return [self._known[self._key(model, prompt)] for prompt in prompts]

    def _count_whole(self, model: str, prompts: list[tuple[str, str]]) -> bool:
        runner = self._runner(model)
        with ThreadPoolExecutor(runner.safe_concurrency()) as pool:
            found = list(pool.map(lambda prompt: runner.read_and_unread(*prompt), prompts))
        answered = {prompt: each for prompt, each in zip(prompts, found, strict=True) if not isinstance(each, Failure)}
        whole = {prompt: read for prompt, (read, unread) in answered.items() if not unread}
        for prompt, read in whole.items():
            self._keep(model, prompt, read)
        if fault := next((each for each in found if isinstance(each, Failure) and not each.too_long), None):
            cause = fault.describe(restricted=self._restricted)
            raise CtxgateError(f"The server of {model} did not count the tokens of a prompt: {cause}")
        return len(whole) == len(prompts)

    def _find_window(self, model: str) -> tuple[int, WindowSource]:
        earlier = self._earlier.get(model)
        if earlier and earlier.window_source in ("listed", "refusals"):
            return earlier.window, earlier.window_source
        if listed := self._runner(model).listed_window():
            return listed, "listed"
        if not self._sends:
            raise CtxgateError(
                f"The server of {model} does not list its window, and `plan` sends it no prompt. Set "
                f"models.{model}.window, or run `ctxgate gates`, which finds it."
            )
        return self._search_window(model)

    def _search_window(self, model: str) -> tuple[int, WindowSource]:
        runner, taken = self._runner(model), {}

        def count(message: str) -> int | Failure:
            if known := self._known.get(self._key(model, (message, ""))):
                return known
            self._announce(model)
            found = taken[message] = runner.count(message, retries=min(self._roster.settings.server.retries, 3))
            return found

        try:
            window = WindowSearch(count).window()
        except Truncates as found:
            return found.read, "truncation"
        except NoWindowFound as why:
            raise CtxgateError(f"The window of {model} was not found: {why}. Set models.{model}.window.") from None
        for message, tokens in taken.items():
            if isinstance(tokens, int):
                self._keep(model, (message, ""), tokens)
        return window, "refusals"

    def _announce(self, model: str) -> None:
        if model not in self._announced:
            self._announced.add(model)
            print(printable(f"Measuring how much text fits {model}, from its server's counts."), file=sys.stderr)

    def _keep(self, model: str, prompt: tuple[str, str], tokens: int) -> None:
        self._known[key := self._key(model, prompt)] = tokens
        append_line(self._path, _Count(prompt=key, tokens=tokens))

    def _key(self, model: str, prompt: tuple[str, str]) -> str:
        earlier = self._earlier.get(model)
        identity = self._identity(model) if self._sends else earlier and earlier.identity
        return short_digest([identity, *prompt])

    def _runner(self, model: str) -> Any:
        return self._roster.runners[model]
