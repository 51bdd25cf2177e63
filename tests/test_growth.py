"""A run that grows computes only what is new, and may go on under other libraries."""

import shutil

import pytest
import tiny

from conftest import printed
from ctxgate.analysis import load_run

THIRD = '[models.third]\npath = "third"\n[languages.en]'
POLISH = '[languages.pl]\ncorpora = ["sample:science-pl.jsonl"]\n[languages.en]'


@pytest.fixture
def asked(project, monkeypatch):
    """The prompts that reached a model since the last call, the gates' included: (vocabulary, digest of ids, id)."""
    log = project.path / "log"
    monkeypatch.setenv("COPYCAT_LOG", str(log))

    def since():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [tuple(line.split()[1:]) for line in lines]

    return since


def of_the_grid(prompts):
    return {(vocabulary, ids) for vocabulary, ids, name in prompts if not name.startswith("probe")}


@pytest.mark.parametrize("every_depth", ["true", "false"])
@pytest.mark.parametrize(
    ("old", "new", "new_gates"),
    [
        ("[languages.en]", THIRD, 7),
        ("[languages.en]", POLISH, 14),
        ("[needle]\nitems = 2", "[needle]\nitems = 5", 0),
        ("[cloze]\nitems = 2", "[cloze]\nitems = 4", 0),
        ("smaller = [0.5, 0.92]", "smaller = [0.3, 0.5, 0.51, 0.7, 0.92]", 0),
    ],
    ids=["model", "language", "needles", "cloze items", "lengths"],
)
def test_growth_keeps_every_row_and_asks_no_prompt_again(project, asked, every_depth, old, new, new_gates):
    tiny.model_folder(project.path / "third", size=400)
    project.edit("window = 400", "window = 600")
    project.edit("items = 0", "items = 2")
    project.edit("depths = [", f"every_depth = {every_depth}\ndepths = [")
    project.run()
    rows, lengths, before = project.rows(), project.plan()["lengths"], asked()
    project.edit(old, new)
    gates = project.gates()
    assert gates.ret == 0 and gates.parseoutcomes().get("passed", 0) == new_gates
    assert f"It keeps {len(rows)} stored answers" in gates.stdout.str()
    assert project.grid().ret == 0
    after = asked()
    assert of_the_grid(after) and not {prompt[:2] for prompt in after} & {prompt[:2] for prompt in before}
    assert all(row in project.rows() for row in rows) and not (project.run_dir / "earlier").exists()
    assert all(set(found["en"]) <= set(project.plan()["lengths"][task]["en"]) for task, found in lengths.items())
    assert "The study grew after results had been seen" in (project.run_dir / "report.md").read_text()


def test_a_task_is_added(finished, asked):
    rows = finished.rows()
    finished.edit("items = 0", "items = 2")
    finished.run()
    assert {name.split("/")[0] for _, _, name in asked()} == {"cloze"} and all(row in finished.rows() for row in rows)


def test_more_items_need_no_gates_and_the_plan_says_what_is_kept(finished):
    stored = len(finished.rows())
    finished.edit("items = 2", "items = 3")
    models = finished.read_plan_json()["models"].values()
    assert sum(model["stored"] for model in models) == stored < sum(model["prompts"] for model in models)
    result = finished.grid()
    assert result.ret == 0 and f"It keeps {stored} stored answers" in result.stdout.str()


def test_a_mended_sentence_changes_only_its_prompts_and_can_be_undone(finished, asked):
    before, study = finished.results(), finished.study.read_text()
    finished.add('[languages.en.wording]\ncode_question = "Which access code does the {name} project have?"')
    assert "They stay, with their report, in" in finished.run()
    assert {name.split("/")[2] for _, _, name in asked() if name.startswith("needle")} == {"0"}
    assert finished.results(finished.run_dir / "earlier" / "1") == before
    assert load_run(finished.run_dir / "earlier" / "1").findings.complete
    finished.study.write_text(study)
    finished.run()
    assert not of_the_grid(asked())
    assert all(finished.results()[name] == before[name] for name in ("wide.jsonl", "narrow.jsonl"))


def test_another_budget_is_another_request(finished):
    requests = {row["request"] for row in finished.rows()}
    finished.edit("max_new_tokens = 20", "max_new_tokens = 21")
    assert "It keeps 0 stored answers" in finished.run()
    assert not requests & {row["request"] for row in finished.rows()}


def test_a_renamed_model_keeps_its_rows(finished, asked):
    finished.edit("[models.narrow]", "[models.slim]")
    finished.run()
    assert not of_the_grid(asked()) and {row["model"] for row in finished.rows()} == {"wide", "slim"}


def test_a_later_hypothesis_keeps_the_rows_and_is_named_in_the_report(finished):
    finished.add('[[hypotheses]]\nlanguage = "en"\nratio = ["wide", "narrow"]')
    finished.grid().stdout.fnmatch_lines(["*; 0 to run.", "Note: The study changed after results had been seen (hypo*"])
    assert finished.report()["amended"] == ["hypotheses"]


def test_pairs_grow(project, asked):
    project.as_pairs().edit('kind = "pairs"', 'kind = "pairs"\nunrelated_control = true')
    project.run()
    rows = project.rows()
    project.edit("items = 8", "items = 14")
    assert project.gates().ret == 0 and asked() is not None and project.grid().ret == 0
    assert len(asked()) == 4 * 6 and all(row in project.rows() for row in rows)


def test_growth_with_further_rounds_gives_the_same_bytes_however_it_is_interrupted(project, monkeypatch):
    monkeypatch.setenv("COPYCAT_REACH", "280")
    project.run()
    rows, whole = project.rows(), shutil.copytree(project.run_dir, project.path / "whole")
    tiny.model_folder(project.path / "third", size=900)
    project.edit("[languages.en]", THIRD)
    project.edit("items = 2", "items = 4")
    project.run("--run-dir=whole")
    assert project.gates().ret == 0
    for part in ("third-en-needle-1", "wide-en-controls", "narrow"):
        assert project.grid(f"-k{part}").ret == 1
    assert project.grid().ret == 0
    assert project.results() == project.results(whole) and all(row in project.rows() for row in rows)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda p: (p.path / "wide" / "model.safetensors").write_bytes(b"new weights"), "weights of wide"),
        (lambda p: tiny.model_folder(p.path / "wide", size=1400), "tokenizer and template of wide"),
        (lambda p: tiny.model_folder(p.path / "wide", size=1500, template=" " + tiny.TEMPLATE), "template of wide"),
        (lambda p: p.edit("chunk = 32", 'chunk = 32\ndtype = "float32"'), "dtype of wide: bfloat16 -> float32"),
    ],
)
def test_other_weights_tokenizers_and_templates_never_mix(finished, change, named):
    before = finished.results()
    change(finished)
    for result in (finished.gates(), finished.grid()):
        assert result.ret and "another model gave as wide" in printed(result) and named in printed(result)
    assert finished.results() == before


def test_a_checkpoint_that_is_overwritten_before_its_turn_gives_no_row(project, monkeypatch):
    from ctxgate.harness.runners.local.runner import LocalRunner

    assert project.gates().ret == 0
    close = LocalRunner.close

    def overwrite(runner):
        (project.path / "wide" / "model.safetensors").write_bytes(b"a later checkpoint")
        close(runner)

    monkeypatch.setattr(LocalRunner, "close", overwrite)
    result = project.grid()
    assert result.ret and "wide is no longer the model that the gates checked" in printed(result)
    assert {row["model"] for row in project.rows()} == {"narrow"}


@pytest.fixture
def half_done(project):
    """`narrow` has finished, and `wide` has begun."""
    assert project.gates().ret == 0 and project.grid("-knarrow or needle-0").ret == 1
    return project


@pytest.mark.parametrize(("variable", "named"), [("COPYCAT_VERSION", "version of copycat"), ("COPYCAT_CHIP", "device")])
def test_a_run_goes_on_elsewhere_once_stored_answers_are_reproduced(half_done, monkeypatch, variable, named):
    rows = half_done.rows()
    monkeypatch.setenv(variable, "2")
    shut = printed(half_done.grid())
    assert "reproduction[wide]" in shut and "[narrow," not in shut and f"{named}: " in shut
    half_done.gates().assert_outcomes(passed=8)
    assert half_done.grid().ret == 0 and all(row in half_done.rows() for row in rows)
    environments = half_done.report()["provenance"]["environments"]
    assert [len(environments[model]) for model in ("wide", "narrow")] == [2, 1]
    assert environments["wide"][1]["reproduced"] == "12 of 12 stored answers reproduced"
    assert (
        f"“wide” went on with other libraries or on another processor ({named}"
        in (half_done.run_dir / "report.md").read_text()
    )


def test_a_run_does_not_go_on_where_the_answers_differ(half_done, monkeypatch):
    rows = half_done.rows()
    with monkeypatch.context() as patch:
        patch.setenv("COPYCAT_VERSION", "2")
        patch.setenv("COPYCAT_REACH", "280")
        result = half_done.gates()
        result.stdout.fnmatch_lines(["*_ test_reproduction?wide? _*", "  version of copycat: 1 -> 2", "Seen: other*"])
        assert half_done.grid().ret and half_done.rows() == rows
    half_done.run()
    assert len(half_done.report()["provenance"]["environments"]["wide"]) == 1


def test_a_finished_run_is_untouched_by_an_upgrade(finished, asked, monkeypatch):
    before = finished.results()
    monkeypatch.setenv("COPYCAT_VERSION", "2")
    assert finished.command("run", "mine")[0] == 0
    assert finished.results() == before and not asked()


@pytest.fixture
def grown(project, monkeypatch):
    """With further rounds, and with cloze items that were added later, so that a fresh plan would differ."""
    monkeypatch.setenv("COPYCAT_REACH", "380")
    project.edit("window = 400", "window = 600\nseed = 1")
    project.edit("items = 0", "items = 2")
    project.run()
    project.edit("[cloze]\nitems = 2", "[cloze]\nitems = 5")
    project.run()
    return project


@pytest.mark.parametrize(
    ("old", "new"), [("seed = 1", "seed = 2"), ("window = 600", "window = 700"), ("items = 5", "items = 3")]
)
def test_a_slip_that_is_undone_costs_nothing(grown, asked, old, new):
    rows = grown.rows()
    grown.edit(old, new)
    grown.gates()
    grown.edit(new, old)
    grown.run()
    assert not of_the_grid(asked()) and grown.rows() == rows


def test_renaming_every_model_of_a_grown_run_costs_nothing(grown, asked):
    count = len(grown.rows())
    grown.edit("[models.wide]", "[models.broad]")
    grown.edit("[models.narrow]", "[models.slim]")
    grown.run()
    assert not of_the_grid(asked()) and len(grown.rows()) == count


def test_wording_that_takes_much_more_room_lowers_the_ceilings(finished):
    before = finished.plan()["ceilings"]["narrow"]["en"]
    finished.add(f'[languages.en.wording]\ninstruction = "{"Read all of the text below with care. " * 4}"')
    finished.run()
    assert finished.plan()["ceilings"]["narrow"]["en"] < before - 50
    assert {entry["status"] for entry in finished.report()["effective_context"]} == {"window-limited"}


def test_an_earlier_copy_is_never_taken_for_a_new_one(finished):
    for budget in (20, 21, 22):
        rows = finished.rows()
        finished.edit(f"max_new_tokens = {budget}", f"max_new_tokens = {budget + 1}")
        finished.run()
        if budget == 21:
            shutil.rmtree(finished.run_dir / "earlier" / "1")
    assert load_run(finished.run_dir / "earlier" / "3").findings.prompts.stored == len(rows)
