"""What a reader of the report gets: plain words for every model, figures, tables for a paper, and the answers."""

import html
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pandas as pd
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from conftest import printed
from ctxgate.analysis import load_run
from ctxgate.analysis.export import export_run
from ctxgate.analysis.report import latex, render
from ctxgate.analysis.report.compose import compose
from ctxgate.analysis.report.document import Table
from ctxgate.analysis.report.figures.style import colours
from ctxgate.analysis.report.spreadsheet import comma_separated
from ctxgate.analysis.report.write import write_report
from ctxgate.fixtures.synthetic import context_run, pairs_run
from ctxgate.records.settings import Hypothesis

HOSTILE = ["[a]_b & 5% #1 $x {y} ~^\\input{z}", "*≥ 1,200 – <|> a--b `", '=HYPERLINK("x")', "-2+3"]
MODELS = [f"model-{letter}" for letter in "abcdefgh"]
LANGUAGES = ["en", "pl", "de", "ru", "ar", "hi", "th", "zh", "es", "fr"]
POLISH = '[languages.pl]\ncorpora = ["sample:science-pl.jsonl"]'


def text_of(folder, name="report.md"):
    return (folder / name).read_text(encoding="utf-8")


def everything_readable(folder):
    paths = [*folder.glob("report.*"), *folder.glob("*.tex"), *folder.glob("tables/*"), *folder.rglob("*.html")]
    return html.unescape("\n".join(path.read_text(encoding="utf-8") for path in paths))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Synthetic: each model reaches twice as far as the one before it, and half as far outside English."""

    def correct(model, cell):
        return 0 < cell.length <= 600 * 2 ** MODELS.index(model) / (1 if cell.language == "en" else 2)

    shape = {
        "ceilings": dict.fromkeys(MODELS, dict.fromkeys(LANGUAGES, 100_000)),
        "lengths": {"needle": dict.fromkeys(LANGUAGES, [250 * 2**n for n in range(9)] + [92_000])},
        "analysis": {"resamples": 200},
    }
    return write_report(context_run(tmp_path_factory.mktemp("wide"), correct, 4, hypotheses=[], **shape))


def test_the_answer_comes_first_for_every_model_in_words_that_need_no_manual(wide):
    answer = wide.document.answer
    assert answer.headline.startswith("The 8 models can use from about 325 to about 72,400 characters of context")
    assert [text.split()[0] for text in answer.by_model] == [f"“{model}”" for model in MODELS]
    assert answer.by_model[1].startswith("“model-b” can use about 1,300 characters of English (1,000 to 2,000)")
    prose = text_of(wide.folder).partition("## Provenance")[0]
    assert not re.search(r"ceiling|anchor|adjudicat|overflow|withheld|\b(en|pl)\b(?!/)", prose)


@settings(max_examples=25)
@given(st.data())
def test_whatever_the_answers_the_report_speaks_of_every_model(tmp_path_factory, data):
    models, codes = MODELS[: data.draw(st.integers(1, 4))], LANGUAGES[: data.draw(st.integers(1, 5))]
    reach = {(model, code): data.draw(st.sampled_from([0, 600, 3000, 10**6])) for model in models for code in codes}
    claims = [Hypothesis(language="en", ratio=models[:2], adjudicate=True)] if len(models) > 1 else []
    claims += [Hypothesis(model=models[0], ratio=codes[:2], adjudicate=not claims)] if len(codes) > 1 else []
    lengths = data.draw(st.sampled_from([[500], [500, 2000], [500, 2000, 9200, 11_000]]))
    shape = {
        "ceilings": dict.fromkeys(models, dict.fromkeys(codes, 10_000)),
        "lengths": {task: dict.fromkeys(codes, lengths) for task in ("needle", "cloze")},
        "hypotheses": claims * data.draw(st.booleans()),
        "analysis": {"resamples": 100},
    }

    def correct(model, cell):
        return 0 < cell.length <= reach[model, cell.language] / (1 if cell.task == "needle" else 2)

    items = data.draw(st.sampled_from([1, 4]))
    document = compose(load_run(context_run(tmp_path_factory.mktemp("run"), correct, items, items, **shape)))
    assert all(f"“{model}”" in document.headline for model in models)
    assert not re.search(r"\b(None|nan|inf)\b|[{}]", render.markdown(document))


@pytest.mark.figures
def test_each_model_keeps_its_colour_and_its_name_in_every_figure(wide):
    assert len(set(colours(MODELS).values())) == len(MODELS)
    for name in ("overview", "accuracy-needle", "languages"):
        svg = text_of(wide.folder, f"figures/{name}.svg")
        first_uses = [svg.index(colour.lower()) for colour in colours(MODELS).values()]
        assert first_uses == sorted(first_uses) and all(f">{model}<" in svg for model in MODELS)
        assert "Chinese" in svg and "mathdefault" not in svg
    curves = text_of(wide.folder, "figures/accuracy-needle.svg")
    assert "threshold, 70%" in curves and ">1k<" in curves and ">100k<" in curves


def test_one_table_has_every_result_as_numbers(wide):
    table = pd.read_csv(wide.folder / "tables" / "results.csv").set_index(["model", "language"])
    assert len(table) == 80 and table.loc["model-b", "en"][["chars", "low", "high"]].tolist() == [1300, 1000, 2000]
    ratios = pd.read_csv(wide.folder / "tables" / "languages.csv")
    assert set(ratios.language_2) == {"en"} and set(ratios[ratios.model_1 == "model-b"].ratio) == {0.5}


@pytest.mark.figures
def test_no_figure_is_empty_and_none_outlives_its_results(tmp_path):
    write_report(context_run(tmp_path, lambda _, cell: cell.length > 0))
    (tmp_path / "figures" / "mine.svg").write_text("<svg/>")
    assert (tmp_path / "figures" / "overview.svg").exists()
    report = write_report(context_run(tmp_path, lambda *_: False, hypotheses=[]))
    assert "did not reach 70% accuracy at any length" in report.document.headline
    left = {path.stem.partition("-")[0] for path in (tmp_path / "figures").glob("*.svg")}
    assert left == {"accuracy", "depth", "tokens", "mine"}
    assert "recovery" not in text_of(
        write_report(pairs_run(tmp_path / "p", {"m": {"111": 30}})).folder, "figures/overview.svg"
    )


def test_every_cell_of_a_heat_map_leads_to_its_prompts(finished):
    cells = re.findall(r'<a href="([^"#]+)#([^"]+)">(\d+)/(\d+)</a>', text_of(finished.run_dir, "report.html"))
    assert sum(int(total) for *_, total in cells) == sum("control" not in row["id"] for row in finished.rows())
    outputs = {(row["model"], row["id"]): row["output"].strip() for row in finished.rows()}
    for page, anchor, correct, total in cells:
        section = re.search(rf'<section id="{anchor}">.*?</section>', text_of(finished.run_dir, unquote(page)), re.S)[0]
        prompts = [dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", found, re.S)) for found in section.split("<dl")[1:]]
        assert (sum(prompt["outcome"] == "right" for prompt in prompts), len(prompts)) == (int(correct), int(total))
        for prompt in prompts:
            assert prompt["right answer"] in prompt["in the text"] and prompt["question"].startswith("What is the")
            assert html.unescape(prompt["output"]) == outputs[page.split("/")[2], prompt["id"]]
    export_run(finished.run_dir, finished.path / "out")
    assert "prompts/" not in text_of(write_report(finished.path / "out").folder, "report.html")


def test_the_methods_give_the_wording_and_a_prompt_that_was_asked(project):
    project.edit('path = "wide"', 'path = "wide"\nsystem = "Be brief."')
    project.edit("window = 400", "window = 600")
    project.add('[languages.en.wording]\ninstruction = "Read this with care."')
    project.run()
    methods = text_of(project.run_dir).partition("## Methods")[2]
    assert "| instruction | Read this with care. |" in methods and "> Be brief." in methods
    assert "at most 20 new tokens" in methods and "each of the depths 10%, 50% and 90%" in methods
    [example] = json.loads(text_of(project.run_dir, "prompts/texts.json"))["examples"]
    asked = project.command("show", project.run_dir, "needle/en/0/300/0.5")[1].replace("⟦", "").replace("⟧", "")
    assert example["message"] in asked and example["message"].splitlines()[-1] in text_of(
        project.run_dir, "methods.tex"
    )


@pytest.mark.parametrize("gates_pass", [True, False])
def test_text_that_becomes_restricted_leaves_the_pages_and_the_methods(project, monkeypatch, gates_pass):
    project.edit("window = 400", "window = 600")
    project.edit("items = 0", "items = 4")
    project.run()
    texts = json.loads(text_of(project.run_dir, "prompts/texts.json"))
    secrets = [item["facts"][0][:30] for key, item in texts["items"].items() if key.startswith("cloze")]
    secrets += [example["message"].split("\n\n")[1][:30] for example in texts["examples"]]
    assert all(secret in everything_readable(project.run_dir) for secret in secrets)
    project.edit('"sample:science-en.jsonl"', '{ path = "sample:science-en.jsonl", restricted = true }')
    if gates_pass:
        project.run()
    else:
        (project.path / "wide" / "config.json").unlink()
        assert project.gates().ret
    assert not any(secret in everything_readable(project.run_dir) for secret in secrets)
    write_report(project.run_dir)
    readable = everything_readable(project.run_dir)
    assert not any(secret in readable for secret in secrets) and "only the outcomes are shown" in readable


def test_the_report_says_what_each_tokenizer_costs_in_each_language(project):
    project.edit("window = 400", "window = 600")
    project.add(POLISH)
    project.run()
    costs = {(cost["tokenizer"], cost["language"]): cost for cost in project.report()["token_costs"]}
    rates = {}
    for model, code in costs:
        documents = [document["text"] for document in tiny.documents(code)]
        tokens = sum(
            map(len, Tokenizer.from_file(str(project.path / model / "tokenizer.json")).encode_batch(documents))
        )
        text, words = "".join(documents), len(" ".join(documents).split())
        rates[model, code] = len(text) / tokens
        for name, truth in {
            "chars_per_token": len(text) / tokens,
            "tokens_per_word": tokens / words,
        }.items():
            found = costs[model, code][name]
            assert found["value"] == pytest.approx(truth) and found["interval"][0] < truth < found["interval"][1]
    factor = costs["wide", "pl"]["against_first_language_by_character"]["value"]
    assert len(costs) == 4 and factor == pytest.approx(rates["wide", "en"] / rates["wide", "pl"])
    assert f"takes {factor:.2f} times as many tokens in Polish" in project.report()["headline"]


def test_a_pairs_report_finds_a_planted_cost_of_the_same_content(project):
    for code, times in {"en": 1, "pl": 3}.items():
        rows = [f"q{n}\t{' '.join([f'the number {n} and the water'] * 20 * times)}\tw\tx\tB" for n in range(24)]
        (project.path / f"{code}.tsv").write_text("\n".join(["id\tquestion\tA\tB\tanswer", *rows]))
    project.study.write_text('[models.wide]\npath = "wide"\n[benchmarks.b]\nen = "en.tsv"\npl = "pl.tsv"')
    project.run()
    assert project.report()["token_costs"][1]["against_first_language"]["value"] == pytest.approx(3, abs=0.1)
    assert re.search(r"The same content takes 2\.9\d times as many tokens in Polish", project.report()["headline"])


def test_a_run_with_nothing_new_keeps_its_report_unless_a_file_of_it_is_gone(finished, monkeypatch):
    before = finished.results()
    with monkeypatch.context() as patch:
        patch.setattr("ctxgate.analysis.report.write.write_report", pytest.fail)
        result = finished.grid()
        assert result.ret == 0 and "“wide” can use" in printed(result)
    (finished.run_dir / "figures" / "overview.pdf").unlink()
    assert finished.grid().ret == 0 and finished.results() == before


def test_text_stays_text_in_csv():
    written = comma_separated([{**dict(zip("abcd", HOSTILE, strict=True)), "e": -0.25}])
    assert written.splitlines()[1] == f'{HOSTILE[0]},"{HOSTILE[1]}","\'=HYPERLINK(""x"")",\'-2+3,-0.25'


def test_text_stays_text_in_latex():
    table = latex.table(Table(["name"], [[text] for text in HOSTILE[:2]], "two\nlines"))
    assert r"{[}a]\_b \& 5\% \#1 \$x \{y\} \textasciitilde{}\textasciicircum{}\textbackslash{}input\{z\} \\" in table
    assert table.startswith("% two lines\n") and r"{*}$\geq$ 1,200 -- $<$$|$$>$ a-{}-b \textasciigrave{} \\" in table


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_runs_tables_and_methods_compile(finished):
    (finished.run_dir / "tables" / "hostile.tex").write_text(latex.table(Table(["name"], [[text] for text in HOSTILE])))
    parts = "\n\n".join(path.read_text() for path in finished.run_dir.rglob("*.tex"))
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{parts}\end{{document}}"
    (finished.path / "paper.tex").write_text(paper)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, text=True)
    assert done.returncode == 0 and parts.count("toprule") > 4, done.stdout
