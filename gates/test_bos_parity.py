"""A doubled or missing BOS costs accuracy without any error, and more for one model than for another."""

import itertools

import pytest

from ctxgate.gates.support import reference, require


@pytest.mark.needs("take token ids")
def test_bos_parity(subject, probes, longest, record_property):
    leading = set()
    for sample in [*probes.ordinary, *probes.no_context, longest]:
        text, fed = sample.text(), subject.request(sample).ids.tolist()
        own = reference(subject.files, subject.codec, text)
        count = next((index for index, token in enumerate(fed) if token != own.bos), len(fed))
        leading.add(count)
        # Exactly one for every model that uses a BOS makes the count equal across models too.
        require(
            count == 1 or (count == 0 and not own.uses_bos),
            expected="one leading BOS" if own.uses_bos else "at most one leading BOS",
            seen=f"{count} in {sample.id}",
            cause="the chat template writes the BOS token twice, or the model's files disagree about it.",
        )
        # Control tokens inside a document stay text here, and the template's own ids would make them tokens.
        if not subject.codec.has_control_text(text.message):
            ids = [own.bos, *own.ids] if own.uses_bos and own.ids[0] != own.bos else own.ids
            differs = next((n for n, (a, b) in enumerate(itertools.zip_longest(fed, ids)) if a != b), None)
            require(
                differs is None,
                expected=f"the template's own {len(ids)} ids for {sample.id}",
                seen=f"{len(fed)} ids, the first difference at position {differs}",
                cause="the template changes the message's text. Set chat = false, or correct the template.",
            )
    require(
        len(leading) == 1,
        expected="the same number of leading BOS tokens in every prompt",
        seen=f"counts of {sorted(leading)}",
        cause="the template adds a BOS only to some messages.",
    )
    record_property("seen", f"{leading.pop()} leading BOS; ids equal the template's")
