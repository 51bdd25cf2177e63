"""Readers of a prompt's text, for each harder task: one that understands it, and the shortcuts that must not pay."""

import re
from collections import Counter

NAME = "[A-Z](?:[aeiou][b-df-hj-np-tv-z]){3}"
_PATTERNS = {"name": f"({NAME})", "other": f"({NAME})", "value": r"([A-Z]{3}-\d{4}|\d{6})"}


def found(sentence, text):
    """The filled-in placeholders wherever the sentence stands in the text."""
    return re.findall(re.sub(r"\\\{(\w+)\\\}", lambda key: _PATTERNS[key[1]], re.escape(sentence)), text)


def parts(wording, message):
    context, _, question = message.rpartition(wording["question_label"])
    return context.removeprefix(wording["instruction"]).strip(), question.strip()


def pairs(wording):
    return [tuple(map(str.strip, line.split("|"))) for line in wording["paraphrase_pairs"].splitlines()]


def _asked(question):
    return re.search(NAME, question)[0]


def multikey(wording, context, question):
    return dict(found(wording["number_needle"], context)).get(_asked(question), "0")


def multivalue(wording, context, question):
    return ", ".join(code for name, code in found(wording["multivalue_needle"], context) if name == _asked(question))


def hops(wording, context, question):
    links, name = dict(found(wording["hops_link"], context)), _asked(question)
    while name in links:
        name = links[name]
    return dict(found(wording["number_needle"], context)).get(name, "")


def aggregate(wording, context, question):
    return "".join(name for name, _ in Counter(found(wording["aggregate_fact"], context)).most_common(1))


def paraphrase(wording, context, question):
    [fact] = [fact for fact, asks in pairs(wording) if question.startswith(asks)]
    return "".join(found(fact, context))


IDEAL = {reader.__name__: reader for reader in (multikey, multivalue, hops, aggregate, paraphrase)}
IDEAL["absent"] = multikey


def _value_at(position):
    return lambda wording, context, question: re.findall(r"\d{6}", context)[position]


def _every_value(wording, context, question):
    return " ".join(re.findall(r"[A-Z]{3}-\d{4}", context))


def _nearest_value(wording, context, question):
    place = context.index(_asked(question))
    return min(re.finditer(r"\d{6}", context), key=lambda value: abs(value.start() - place))[0]


def _one_quarter(quarter):
    def read(wording, context, question):
        return aggregate(wording, context[quarter * len(context) // 4 : (quarter + 1) * len(context) // 4], question)

    return read


def stems(text, spaced):
    """What two sentences could be matched by: the beginnings of words, or else Han characters and runs of three."""
    text = text.replace("{name}", " ").casefold()
    if spaced:
        return {word[:4] for word in re.findall(r"[^\s.,?¿!।؟،]+", text)}
    return set(re.findall(r"[\u4e00-\u9fff]", text)) | set(re.findall(r"(?=([^\s。？、，]{3}))", text))


def _matching_words(wording, context, question):
    spaced, asked = wording["spaced"], question.removesuffix(wording["name_request"])
    facts = sorted((context.index(name), fact, name) for fact, _ in pairs(wording) for name in found(fact, context))
    return max(facts, key=lambda entry: len(stems(entry[1], spaced) & stems(asked, spaced)))[2]


def _always_a_number(wording, context, question):
    return multikey(wording, context, question) if _asked(question) in context else "111111"


SHORTCUTS = {
    "multikey": {"the first value of that shape": _value_at(0), "the last": _value_at(-1)},
    "multivalue": {"every value in the text": _every_value},
    "hops": {"the value nearest the name": _nearest_value},
    "aggregate": {f"quarter {quarter + 1} alone": _one_quarter(quarter) for quarter in range(4)},
    "paraphrase": {"matching words": _matching_words},
    "absent": {"always answering": _always_a_number, "never answering": lambda *_: "0"},
}
