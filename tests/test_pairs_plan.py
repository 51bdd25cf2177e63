import json

import pytest

from ctxgate.records.errors import CtxgateError

HEADER = "id,question,option_a,option_b,option_c,answer\n"
ENGLISH = HEADER + "1,Sky?,blue,red,green,A\n2,Grass?,blue,red,green,C\n"
POLISH = HEADER + "2,Trawa?,sina,ruda,zielona,C\n1,Niebo?,sine,rude,zielone,A\n"


@pytest.fixture
def files(project):
    project.as_pairs().edit("items = 8\n", "")
    project.edit("sample:pairs-en.tsv", "en.csv")
    project.edit("sample:pairs-pl.tsv", "pl.csv")

    def write(english=ENGLISH, polish=POLISH):
        (project.path / "en.csv").write_text(english)
        (project.path / "pl.csv").write_text(polish)

    write()
    return write


def test_the_three_prompts_of_a_pair(files, preview):
    plan = preview()
    source, target, assist = (plan.prompts[f"science/1/{name}"] for name in ("source", "target", "assist"))
    assert source.text().message == "Question: Sky?\nA. blue\nB. red\nC. green\nAnswer:"
    assert target.text().message == "Pytanie: Niebo?\nA. sine\nB. rude\nC. zielone\nOdpowiedź:"
    assert assist.text().message == source.text().message + "\n\n" + target.text().message
    request, codec = plan.request("wide", assist), plan.codecs["wide"]
    assert [codec.decode(list(ids)) for ids in request.continuations] == [" A", " B", " C"]
    assert codec.decode(request.ids.tolist()) == "<s>" + assist.text().message
    assert {r.id: reused for r, reused in plan.schedule("wide", 256)}[assist.id] == len(
        plan.request("wide", source).ids
    )


@pytest.mark.parametrize(
    "polish",
    [
        "Moje pytania\n\n" + POLISH.replace(",", ";").replace("option_", "Option ").replace(";A\n", ";a\n;;;;;\n"),
        POLISH.replace(",C\n", ",3\n").replace(",A\n", ",1\n"),
        POLISH.replace(",C\n", ",2\n").replace(",A\n", ",0\n"),
    ],
)
def test_other_ways_to_save_the_same_pairs(files, preview, polish):
    clean = preview().manifest
    files(polish=polish)
    assert preview().manifest == clean


@pytest.mark.parametrize(
    ("polish", "said"),
    [
        (POLISH.replace("2,Trawa", "3,Trawa"), "item 2 has no twin in 'pl'"),
        (POLISH.replace("2,Trawa", "1,Trawa"), r"line 3 \(item 1\) repeats an earlier id"),
        (POLISH.replace("zielona,C", "zielona,B"), "gold letter of item 2 is C in 'en' but B in 'pl'"),
        (POLISH.replace("zielone,A", ",A"), "item 1 has 3 options and its twin 2"),
        (POLISH.replace("zielona,C", "zielona,D"), r"\(item 2\) has an answer that names none"),
        (POLISH.replace(",C\n", ",2\n").replace(",A\n", ",1\n"), "could count from 0 or from 1"),
        (POLISH.replace("id,", "nr,"), "has no id"),
        (POLISH.replace("Trawa?", "Trawa " * 3000), "science/2/assist has .* tokens, over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_pair_is_an_error_that_names_it(files, preview, polish, said):
    files(polish=polish)
    with pytest.raises(CtxgateError, match=said):
        preview()


def test_global_mmlu_and_another_language_pair(project, preview):
    for name in ("de", "cs"):
        row = {"sample_id": "law/test/0", "subject": "law", "question": name, "answer": "B"}
        (project.path / f"{name}.jsonl").write_text(json.dumps(row | {f"option_{x}": x for x in "abcd"}))
    wording = '[languages.{}.wording]\nquestion_label = "{}"\nanswer_label = "{}"\n'
    project.study.write_text(
        'kind = "pairs"\nsource = "de"\ntarget = "cs"\n[models.wide]\npath = "wide"\n'
        + '[benchmarks.g]\nde = "de.jsonl"\ncs = "cs.jsonl"\n'
        + wording.format("de", "Frage:", "Antwort:")
        + wording.format("cs", "Otázka:", "Odpověď:")
    )
    plan = preview()
    assert plan.prompts["g/law/test/0/target"].text().message.endswith("D. d\nOdpověď:")
    assert {(sample.factors["subject"], sample.gold) for sample in plan.prompts.values()} == {("law", "B")}


def test_the_unrelated_control_prepends_another_item(project, files, preview):
    project.edit('kind = "pairs"', 'kind = "pairs"\nunrelated_control = true')
    assert preview().prompts["science/1/unrelated"].text().message.startswith("Question: Grass?")


def test_an_exclusion_list_must_name_known_items(project, files, preview):
    project.add('exclude = "out.txt"')
    (project.path / "out.txt").write_text("\ufeff# audited\r\n2\r\n")
    assert preview().manifest.exclusions == {"science": ["2"]}
    (project.path / "out.txt").write_text("22")
    with pytest.raises(CtxgateError, match="names item 22"):
        preview()


@pytest.mark.parametrize("control", ["false", "true"])
def test_exclusion_frees_a_benchmark_from_its_long_items(project, files, preview, control):
    project.edit('kind = "pairs"', f'kind = "pairs"\nunrelated_control = {control}')
    long = "".join(f"{item},{'Why ' * 3000},x,y,z,B\n" for item in (3, 4))
    files(ENGLISH + long, POLISH + long)
    with pytest.raises(CtxgateError, match=r'over the limit.*benchmarks\.science\.exclude: \["3", "4"\]$'):
        preview()
    project.add('exclude = ["2", "3", "4"]')
    manifest = preview().manifest
    assert {cell.item for cell in manifest.cells} == {"1", "2"} and manifest.exclusions == {"science": ["2"]}
    assert manifest.sources[0].documents == 2 and manifest.sources[0].notes[0].endswith("left out (2): 3, 4")


def test_the_plan_names_an_unused_column(project, files):
    files(ENGLISH.replace("answer\n", "answer,hint\n").replace(",A\n", ",A,up\n"))
    code, output = project.command("plan", "mine")
    assert code == 0 and "unused columns: hint" in output
