"""Chat templates in the styles of today's families. Each is written for this test."""

import json
import re

import pytest
import tiny
from tokenizers import Tokenizer

from conftest import printed
from ctxgate.gates.support import reference
from ctxgate.harness.models.codec import Codec
from ctxgate.harness.models.files import ModelFiles
from ctxgate.harness.study.models import Model
from ctxgate.records.errors import CtxgateError
from ctxgate.tasks.contract import Text


def template(opening, header="", reasoning="", text="m.content"):
    """`opening` starts the model's turn. A written answer follows `header`, or `reasoning` where it has some."""
    thought = " ~ m.reasoning_content ~ ".join(map(repr, reasoning.split("..."))) if reasoning else repr(header)
    return (
        "{% for m in messages %}{% if m.role == 'assistant' %}"
        f"{{{{ {opening!r} ~ ({thought} if m.reasoning_content else {header!r}) ~ {text} }}}}</s>"
        f"{{% else %}}<|im_start|>{{{{ m.role ~ ' ' ~ {text} }}}}<|im_end|>{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {opening!r} }}}}"
    )


END = "{% endif %}"
CHANNELS = ("<|channel|>final<|message|>", "<|channel|>analysis<|message|>...<|end|><|channel|>final<|message|>")
EMPTY, BLOCK = "<think>\n\n</think>\n\n", "<think>\n...\n</think>\n\n"
STYLES = {
    "plain": template("<|im_start|>assistant\n") + END,
    "space": template("[/INST]", " ") + END,
    "channels": "{{ strftime_now('%d %b %Y') }}" + template("<|im_start|>assistant", *CHANNELS) + END,
    "switch": template("<a>", EMPTY, BLOCK) + f"{{{{ {EMPTY!r} if enable_thinking is false }}}}" + END,
    "always": template("<a>") + "<think>" + END,
    "parts": template("<a>", text="m.content[0].text") + END,
    "unknown markup": template("<a>", "<say>", "<muse>...</muse> <say>") + END,
    "unknown, opened": template("<a>", "</muse>", "<muse>...</muse>") + "<muse>" + END,
    "user turns alone": "<u>{{ messages[-1].content if messages[-1].role == 'user' }}<a>",
}


def codec_of(folder, style, **spec):
    files = ModelFiles(Model(path="tiny", **spec), tiny.model_folder(folder, template=STYLES.get(style, style)))
    return files, Codec(files, chat=None)


@pytest.mark.parametrize("reply", ["", "It is"])
@pytest.mark.parametrize("thinking", [{}, {"enable_thinking": False}])
@pytest.mark.parametrize("style", STYLES)
def test_the_ids_are_those_of_transformers(tmp_path, style, thinking, reply):
    system = None if style == "user turns alone" else "Answer briefly."
    files, codec = codec_of(tmp_path, style, system=system, template_options=thinking)
    text = Text("Read this.\n\nWhat is it?", reply=reply)
    assert codec.encode(text).tolist() == reference(files, codec, text).ids
    assert (system or "") in codec.decode(codec.encode(text).tolist())


@pytest.mark.parametrize(
    ("style", "ending"),
    [
        ("space", "[/INST] It is"),
        ("channels", "assistant<|channel|>final<|message|>It is"),
        ("switch", f"<a>{EMPTY}It is"),
        ("always", "<a>It is"),
        ("user turns alone", "<u>Q<a>It is"),
    ],
)
def test_an_answer_prefix_stands_where_the_template_writes_answers(tmp_path, style, ending):
    _, codec = codec_of(tmp_path, style)
    assert codec.decode(codec.encode(Text("Q", reply="It is")).tolist()).endswith(ending)


@pytest.mark.parametrize(
    ("style", "options", "thinks"),
    [
        ("plain", {}, "no"),
        ("channels", {}, "if it chooses"),
        ("switch", {}, "yes"),
        ("switch", {"enable_thinking": False}, "no"),
        ("always", {"enable_thinking": False}, "yes"),
        ("unknown, opened", {}, "yes"),
    ],
)
def test_whether_a_model_thinks(tmp_path, style, options, thinks):
    assert codec_of(tmp_path, style, template_options=options)[1].chat_template.thinks == thinks


def test_a_template_in_chat_template_json(tmp_path):
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": STYLES["plain"]}))
    files, codec = codec_of(tmp_path, None)
    assert codec.chat and codec.encode(Text("Q")).tolist() == reference(files, codec, Text("Q")).ids


@pytest.mark.parametrize(
    ("style", "spec", "said"),
    [
        ("switch", {"template_options": {"enable_thinkng": False}}, "but it has 'enable_thinking'"),
        ("user turns alone", {"system": "Be brief."}, "leaves out the system prompt"),
        ("{{ raise_exception('No.') }}", {}, r"its chat template fails \(No.\)"),
        (None, {"system": "Be brief."}, "need its chat template"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, style, spec, said):
    with pytest.raises(CtxgateError, match=said):
        codec_of(tmp_path, style, **spec)


@pytest.mark.parametrize(
    ("style", "output"),
    [
        ("channels", CHANNELS[1]),
        ("switch", BLOCK),
        ("always", "...</think>"),
        ("unknown markup", "<muse>...</muse>\n<say>"),
        ("unknown, opened", "...</muse>"),
    ],
)
def test_reasoning_is_never_graded(project, server, style, output):
    """In long contexts the stand-in finds the needle in its reasoning alone."""
    tiny.model_folder(project.path / "wide", size=1500, template=STYLES[style])
    project.edit('[models.narrow]\npath = "narrow"\n', "")
    project.edit("answer_prefix = true", "refine = false")

    def read(model, prompt, budget):
        value = "".join(re.findall(r"project is (\S+)\. ", prompt)[:1]) or "none"
        return output.replace("...", f"Perhaps {value}.") + (value if len(prompt) < 600 else "It is not stated.")

    server.reader = read
    project.run(copycat=False)
    points = project.report()["curves"][0]["points"]
    assert [points[index]["within_window"]["accuracy"] for index in (0, -1)] == [1, 0]
    assert project.report()["provenance"]["models"]["wide"]["thinks"] != "no"


def test_a_server_is_asked_to_keep_the_control_tokens_around_reasoning(project, server):
    folder = tiny.model_folder(project.path / "wide", size=1500, template=STYLES["channels"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|channel|>", "<|message|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    project.gates("-kdeterminism and wide", copycat=False)
    kept = server.seen[0][1]["preserved_tokens"]
    assert {"<|channel|>", "<|message|>"} <= set(kept) and "<|im_end|>" not in kept


def test_a_pairs_study_with_chat(project, preview):
    project.as_pairs().edit('path = "wide"', 'path = "wide"\nchat = true\nsystem = "Choose."')
    plan = preview()
    request = plan.request("wide", plan.probes("wide", "pl").sharing[1])
    text = plan.codecs["wide"].decode(request.ids.tolist())
    assert text.startswith("<s><|im_start|>system\nChoose.") and text.endswith("<|im_start|>assistant\nOdpowiedź:")
    assert [plan.codecs["wide"].decode(list(ids)) for ids in request.continuations] == [" A", " B", " C", " D"]
    project.run()
    project.edit("chat = true\n", "")
    assert "set chat = true" in printed(project.gates())
