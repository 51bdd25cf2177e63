"""One model in two languages: planted reaches are found again."""

import random
import re

import pytest

from ctxgate.analysis import load_run
from ctxgate.fixtures.synthetic import context_run
from ctxgate.harness.study.load import load_study
from ctxgate.records.errors import CtxgateError
from ctxgate.records.settings import Hypothesis

CLAIM = '[[hypotheses]]\nmodel = "wide"\nratio = ["en", "pl"]\nadjudicate = true'
POLISH = '[languages.pl]\ncorpora = ["sample:science-pl.jsonl"]'


@pytest.mark.parametrize(("english", "polish", "label"), [(1550, 1000, "partial"), (800, 800, "refutes")])
def test_a_planted_ratio_between_languages_gets_its_verdict(project, server, english, polish, label):
    def read(model, prompt, budget):
        context = prompt.partition("\n\n")[2].rpartition("\n\n")[0]
        found = re.search(r"proje[ck]t\D*?([A-Z]{3}-\d{4}|\d{6})\. ", context)
        return found[1] if found and len(context) <= (polish if "Pytanie" in prompt else english) else "No."

    server.reader = read
    project.edit("window = 400\n", "window = 1200\n")
    project.edit("items = 2\ndepths = [0.1, 0.5, 0.9]", "items = 4\ndepths = [0.1, 0.9]")
    project.add(f"{POLISH}\n{CLAIM}")
    project.run(copycat=False)
    report = project.report()
    low, high = report["verdict"]["interval"]
    assert report["verdict"]["label"] == label and low < english / polish < high < 1.1 * low
    assert report["hypotheses"][0]["supported"] == (english > polish)
    assert "“wide” can use at least 1.8 times as many characters of English as of Polish" in report["headline"]
    assert report["language_ratios"][0]["ratio"] == pytest.approx(1 / report["verdict"]["ratio"])
    assert re.search(r"needle +en / pl +wide", project.command("plan", project.study)[1])


def test_the_interval_covers_the_truth_where_items_differ_and_one_language_has_fewer(tmp_path):
    """Synthetic. A needle's limit is log-normal around the reach, so the true ratio is that of the reaches."""
    shape = {
        "ceilings": {"m": {"en": 100_000, "pl": 100_000}},
        "lengths": {"cloze": {code: [round(2000 * 1.25**n) for n in range(14)] for code in ("en", "pl")}},
        "hypotheses": [Hypothesis(task="cloze", model="m", ratio=["en", "pl"])],
        "analysis": {"resamples": 500},
    }
    claims = []
    for seed in range(20):

        def correct(model, cell, seed=seed):
            limit = random.Random(f"{seed} {cell.language} {cell.item}").lognormvariate(0, 0.3)
            known = (cell.language, cell.item) == ("pl", 0)
            return cell.length <= limit * {"en": 20_000, "pl": 8_000}[cell.language] if cell.length else known

        claims += load_run(context_run(tmp_path, correct, cloze_items=10, **shape)).findings.hypotheses
    assert sum(claim.interval[0] < 2.5 < claim.interval[1] for claim in claims) >= 19
    assert sum(claim.supported for claim in claims) >= 18
    assert claims[0].items == 9 and len(claims[0].without_each_item) == 19


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ('ratio = ["en", "pl"]', "give either 'language', to compare two models, or 'model'"),
        ('model = "wide"\nlanguage = "en"\nratio = ["en", "pl"]', "give either 'language'"),
        ('model = "wide"\nratio = ["en", "en"]', "name two different languages"),
        ('model = "wide"\nratio = ["en", "de"]', "unknown language 'de'"),
        ('model = "wdie"\nratio = ["en", "pl"]', "unknown model 'wdie'; did you mean 'wide'"),
        ('model = "wide"\ndifference = ["en", "pl"]', "For two languages, use 'ratio'"),
    ],
)
def test_a_claim_of_the_wrong_shape_is_explained(project, claim, message):
    project.add(f"{POLISH}\n[[hypotheses]]\n{claim}")
    with pytest.raises(CtxgateError, match=message):
        load_study(str(project.study))


def test_model_keeps_the_claims_on_its_own_languages(project):
    project.add(f"{POLISH}\n{CLAIM}")
    (project.path / "wide").rename(project.path / "moved")
    assert [len(load_study(str(project.study), [name]).settings.hypotheses) for name in ("wide", "narrow")] == [1, 0]
