"""Benchmarks in their published layouts, and as pandas and `datasets` save them. The questions are made up."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxgate.harness.inputs.cells import unprinted
from ctxgate.harness.inputs.twins import load_pairs
from ctxgate.harness.study.load import StudyFile, parse_study
from ctxgate.records.digests import digest
from ctxgate.records.errors import CtxgateError

# A subject, a question, its options and the place of the right one.
QUESTIONS = [
    ("birds", "Which can't fly?", ["the kiwi", 'the "swift"', "a gull, at sea", "it's the tern"], 0),
    ("birds", "Which sings,\nand when?", ["None", "the lark " * 12 + "at dawn", "N/A", "ибис"], 1),
    ("sums", "What is half of 3?", ["1", "2", "0.50", "1.50"], 3),
    ("sums", "Which is a set?", ["[1, 2]", "'a' 'b'", "{'a': 1}", "\\emptyset\\n"], 2),
]
PASSAGE = "A long report."


def lettered(options, name="{}", marks="ABCD"):
    return {name.format(mark): option for mark, option in zip(marks, options, strict=False)}


def arc_labels(n):
    return list("1234" if n % 2 else "ABCD")


LAYOUTS = {
    "MMLU": lambda n, s, q, o, g: {"question": q, "subject": s, "choices": o, "answer": g},
    "MMLU with no header": lambda n, s, q, o, g: lettered([q, *o, "ABCD"[g]], marks="012345"),
    "MMMLU": lambda n, s, q, o, g: {
        "Unnamed: 0": n % 2,
        "Question": q,
        **lettered(o),
        "Answer": "ABCD"[g],
        "Subject": s,
    },
    "CMMLU": lambda n, s, q, o, g: {"Question": q, **lettered(o), "Answer": "ABCD"[g]},
    "MMLU-Pro": lambda n, s, q, o, g: {
        **{"question_id": 70 + n, "question": q, "options": o, "answer": "ABCD"[g], "answer_index": g},
        **{"cot_content": "", "category": s, "src": "own"},
    },
    "MMLU-ProX": lambda n, s, q, o, g: {
        **{"question_id": 70 + n, "question": q, **lettered(o + [None] * 6, "option_{}", range(10))},
        **{"answer": "ABCD"[g], "answer_index": g, "category": s, "question_id_src": n},
    },
    "ARC": lambda n, s, q, o, g: {
        **{"id": f"own_{n}", "question": q, "choices": {"text": o, "label": arc_labels(n)}},
        "answerKey": arc_labels(n)[g],
    },
    "ARC from its makers": lambda n, s, q, o, g: {
        "id": f"own_{n}",
        "question": {"stem": q, "choices": [{"text": t, "label": x} for t, x in zip(o, arc_labels(n), strict=True)]},
        "answerKey": arc_labels(n)[g],
    },
    "INCLUDE": lambda n, s, q, o, g: {
        **{"language": "Polish", "domain": "STEM", "subject": s, "regional_feature": "agnostic", "question": q},
        **{**lettered(o, "option_{}", "abcd"), "answer": g},
    },
    "LongBench v2": lambda n, s, q, o, g: {
        **{"_id": f"6f{n}", "domain": s, "sub_domain": "own", "length": "short", "question": q},
        **{**lettered(o, "choice_{}"), "answer": "ABCD"[g], "context": PASSAGE},
    },
}


def rows_of(layout, questions=QUESTIONS):
    return [LAYOUTS[layout](n, *question) for n, question in enumerate(questions)]


def data_set(rows):
    import datasets

    return datasets.Dataset.from_list(rows)


WRITERS = {
    "pandas.csv": lambda rows, path: pd.DataFrame(rows).to_csv(path),
    "pandas.tsv": lambda rows, path: pd.DataFrame(rows).to_csv(path, sep="\t", index=False),
    "flat.csv.gz": lambda rows, path: pd.json_normalize(rows).to_csv(path),
    "pandas.parquet": lambda rows, path: pd.DataFrame(rows).to_parquet(path, index=True),
    "datasets.csv": lambda rows, path: data_set(rows).to_csv(path),
    "datasets.json": lambda rows, path: data_set(rows).to_json(path),
    "datasets.parquet": lambda rows, path: data_set(rows).to_parquet(path),
    "datasets-folder": lambda rows, path: data_set(rows).save_to_disk(path),
    "dictionary.json": lambda rows, path: path.write_text(json.dumps(pd.DataFrame(rows).to_dict("list"))),
} | {
    f"{orient}.json": lambda rows, path, orient=orient: pd.DataFrame(rows).to_json(path, orient=orient)
    for orient in ("columns", "index", "records", "split", "table")
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pair(english, polish=None, *, side=None, letters="ABCDEFGHIJ", **benchmark):
    """Each side is a path, the text of a CSV file, or a list of rows."""
    sides = {}
    for code, content in (("en", english), ("pl", polish or english)):
        if not isinstance(content, Path):
            text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
            (content := Path(f"{code}.csv" if isinstance(content, str) else f"{code}.jsonl")).write_text(text)
        sides[code] = {"path": str(content), **(side or {})}
    table = {"letters": letters, "models": {"m": {"path": "m"}}, "benchmarks": {"b": sides | benchmark}}
    file = StudyFile(Path("study.toml"), parse_study(table, Path("study.toml")))
    [found] = load_pairs(file, file.settings, "b").values()
    return found


def read(found, language="source"):
    return sorted((q.text, list(q.options), q.gold) for q in (getattr(twins, language) for twins in found.pairs))


RIGHT = sorted(question[1:] for question in QUESTIONS)


def test_ids_that_were_saved_as_floats_match_integer_ids():
    english, polish = (f"id,question,option_a,option_b,answer\n{item_id},Which?,a,b,A\n" for item_id in ("7.0", "7"))
    assert len(pair(english, polish).pairs) == 1


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_published_layout_in_any_format(layout, writer):
    WRITERS[writer](rows_of(layout), Path(writer))
    found = pair(Path(writer), rows_of(layout))
    assert read(found) == RIGHT and all(twins.source == twins.target for twins in found.pairs)
    assert {twins.source.passage for twins in found.pairs} == {PASSAGE if layout == "LongBench v2" else ""}


@pytest.mark.parametrize(
    ("layout", "first", "subject", "unused"),
    [
        ("MMLU", "birds/test/0", "birds", []),
        ("MMMLU", "birds/test/0", "birds", []),
        ("CMMLU", "row/0", "", []),
        ("MMLU-Pro", "70", "birds", ["src"]),
        ("INCLUDE", "birds/test/0", "birds", ["domain", "language", "regional_feature"]),
        ("LongBench v2", "6f0", "birds", ["length", "sub_domain"]),
    ],
)
def test_ids_subjects_and_unused_columns(layout, first, subject, unused):
    found = pair(rows_of(layout))
    assert (found.pairs[0].source.id, found.pairs[0].source.subject) == (first, subject)
    assert found.records[0].unused_columns == unused


def test_a_file_with_no_header_as_a_spreadsheet_saves_it():
    found = pair("sep=;\nOne, or two?;w;x;y;z;B;\n;;;;;;\nThree?;w;x;y;z;d;\n")
    assert read(found) == [("One, or two?", list("wxyz"), 1), ("Three?", list("wxyz"), 3)]


def test_the_hash_of_a_side_is_that_of_its_questions():
    found = pair("id,category,question,a,b,answer\n7,x,Q?,yes,no,B\n")
    same = {"id": "7", "gold": 1, "subject": "", "passage": "", "text": "Q?", "options": ["yes", "no"]}
    assert found.records[0].sha256 == digest([same])


def test_mmlu_files_with_no_header_pair_with_mmmlu():
    Path("test").mkdir()
    for subject in ("birds", "sums"):
        with open(f"test/{subject}_test.csv", "w", newline="") as file:
            csv.writer(file).writerows([q, *o, "ABCD"[g]] for s, q, o, g in QUESTIONS if s == subject)
    shuffled = rows_of("MMMLU")[::-1]
    shuffled[0]["Subject"] = "sums_test.csv_sw-KE.csv"
    shuffled[1]["Subject"] = "sums_test-sw-KE.csv"
    found = pair(Path("test"), shuffled)
    assert read(found) == RIGHT and all(twins.source == twins.target for twins in found.pairs)
    assert sorted(pair(Path("test/sums_test.csv"), shuffled, unpaired="drop").drawn) == ["sums/test/0", "sums/test/1"]


@pytest.mark.parametrize("layout", ["MMLU", "CMMLU", "MMLU with no header"])
def test_an_index_that_both_sides_have_pairs_shuffled_and_filtered_rows(layout):
    frame = pd.DataFrame(rows_of(layout))
    frame.iloc[[0, 1, 3]].to_csv("a.csv")
    frame.iloc[[3, 2, 1]].to_csv("b.csv")
    found = pair(Path("a.csv"), Path("b.csv"), unpaired="drop")
    assert len(found.pairs) == 2 and all(twins.source == twins.target for twins in found.pairs)


def test_order_pairs_nothing_where_there_is_a_sign_that_it_differs():
    rows = [row | {"Answer": "A"} for row in rows_of("CMMLU")]
    assert "paired by their order" in pair(rows).records[0].notes[0]
    with pytest.raises(CtxgateError, match=r"pl\.jsonl: has no ids, and 3 items where en\.jsonl has 4"):
        pair(rows, rows[1:], unpaired="drop")
    numbered = [row | {"nr": n} for n, row in enumerate(rows)]
    with pytest.raises(CtxgateError, match="column 'nr' is in another order"):
        pair(numbered, numbered[::-1])
    assert all(t.source == t.target for t in pair(numbered, numbered[::-1], side={"columns": {"id": "nr"}}).pairs)
    pd.DataFrame(rows).iloc[::-1].to_csv("shuffled.csv")
    with pytest.raises(CtxgateError, match="line 3 is out of order"):
        pair(rows, Path("shuffled.csv"))


def test_an_option_that_pandas_took_for_missing_keeps_its_place():
    def side(*options):
        return [{"Question": "Q?", **lettered(options), "Answer": "C"}]

    found = pair(side("x", "None", "y", "NA"), side("x", float("nan"), "y", None))
    assert read(found, "target") == [("Q?", ["x", "", "y", ""], 2)]
    assert "items with an empty option (1): row/0" in found.records[1].notes


def test_rows_with_different_keys():
    rows = [
        {"id": 1, "context": "P", "question": "Q1", "options": ["a", "b", "c"], "answer": "(c)"},
        {"id": 2, "passage": "R", "question": "Q2", "option_1": "a", "option_2": "b", "answerKey": "Ｂ"},
        {"id": 3, "question": "Q3", "choices": {"A": "a", "B": "b"}, "answer": "A"},
    ]
    pd.DataFrame(rows).to_csv("joined.csv")
    found = pair(rows, Path("joined.csv"))
    assert (
        read(found) == read(found, "target") == [("Q1", list("abc"), 2), ("Q2", list("ab"), 1), ("Q3", list("ab"), 0)]
    )
    assert [twins.target.passage for twins in found.pairs] == ["P", "R", ""]


@pytest.mark.parametrize(
    ("letters", "key"), [("DCBA", "B"), ("BA12", "b"), ("WXYZ", "X"), ("ГВБА", "Б"), ("甲乙丙丁", "乙"), ("4321", "B")]
)
def test_the_studys_letters_do_not_move_the_right_option(letters, key):
    assert pair(f"id,question,a,b,c,d,answer\n1,Q?,w,x,y,z,{key}\n", letters=letters).pairs[0].source.gold == 1


@pytest.mark.parametrize(
    ("content", "side"),
    [
        (
            "Nr;Tekst;Pytanie;Tak;Nie;Klucz\n1;P;Q?;x;y;2\n",
            {
                "answers": "from 1",
                "columns": {
                    **{"id": "Nr", "passage": "Tekst", "question": "Pytanie"},
                    **{"options": ["Tak", "Nie"], "answer": "Klucz"},
                },
            },
        ),
        ("1,P,Q?,x,y,B\n", {"columns": {"id": 0, "passage": 1, "question": 2, "options": [3, 4], "answer": 5}}),
        (
            [{"id": 1, "article": "P", "question": "Q?", "task": {"endings": ["x", "y"]}, "answer": "y"}],
            {"answers": "text", "columns": {"passage": "article", "options": "task.endings"}},
        ),
    ],
)
def test_columns_map_any_other_layout(content, side):
    question = pair(content, side=side).pairs[0].source
    assert vars(question) == {"id": "1", "gold": 1, "subject": "", "passage": "P", "text": "Q?", "options": ("x", "y")}


ROW = {"id": 1, "question": "secret?", "answer": "A"}
TWO = ROW | {"options": ["secret", "y"]}


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ([TWO | {"article": "A secret story."}], "'article' may hold a passage"),
        ([TWO | {"passage": "secret", "context": "other"}], "both passage and context"),
        ([TWO | {"context": ["secret", "more"]}], "other than text in context"),
        ([TWO | {"option_a": "p", "option_b": "q"}], "both options and option_a"),
        ([TWO | {"answerKey": "B"}], "different answers in answer and answerkey"),
        ([TWO | {"answer": None}], "has no answer"),
        ([TWO | {"answer": "secret"}], "names none of its 2 options"),
        ([TWO | {"id": None}], "line 1 has an empty id"),
        ([ROW | {"options": ["1", "2", "0"], "answer": 0}], "could count from 0 or from 1, or be an option"),
        ([ROW | {"choices": ["x", "y"], "answer": 2}], "could count from 0 or from 1"),
        ([ROW | {"options": "['secret' 'b', 'c']"}], "not a list"),
        ([ROW | {"options": "['secret' ... 'c']"}], "not a list"),
        ([ROW | {"choices": {"text": ["x", "y"], "label": ["A", "A"]}}], "one label for each option"),
        ([ROW | {"option_a": "x", "option_b": "y", "option_d": "z"}], "gap among its option columns"),
        ([ROW | {"option_2": "x", "option_3": "y"}], "gap among its option columns"),
        (
            [ROW | lettered("xy", "option_{}", "12"), ROW | {"id": 2} | lettered("xy", "option_{}", "01")],
            "lacks option_0",
        ),
        ("id,question,a,b,c,answer\n1,secret,x,,z,A\n", "empty option in place 2"),
        ("id,question,a,b,c,answer\n1,Q,x,y,z,A\n2,secret,x,y,A\n", "has no answer"),
        ("secret,w,x,y,z,A\nsecret, again,w,x,y,z,B\n", "line 2 has 7 cells and the first row 6"),
        ("q1,secret,x,y,z,A\n", "has no header, and its columns are not MMLU's"),
        ("prompt,one,two,key\nsecret,x,y,A\n", "found no header row.*columns = "),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_doubt_is_an_error_that_names_the_file_and_quotes_nothing(content, said):
    with pytest.raises(CtxgateError, match=rf"en\.(csv|jsonl): .*{said}") as caught:
        pair(content)
    assert "secret" not in str(caught.value)


def test_a_mapped_column_must_exist():
    with pytest.raises(CtxgateError, match=r"no column 'storey' \(columns.passage\); did you mean 'story'"):
        pair([TWO | {"story": "A tale."}], side={"columns": {"passage": "storey"}})
    assert pair([TWO | {"story": "A tale."}], side={"columns": {"passage": []}}).records[0].unused_columns == ["story"]


def test_exclusion_frees_a_benchmark_from_its_faulty_rows():
    english, polish = rows_of("MMLU-Pro"), rows_of("MMLU-Pro")
    english[0]["answer_index"] = 2
    polish[1] |= {"answer": "D", "answer_index": 3}
    with pytest.raises(CtxgateError, match=r'\(item 70\) has different answers.*b\.exclude: \["70", "71"\]'):
        pair(english, polish)
    found = pair(english, polish, exclude=[70, 71, 72])
    assert (sorted(found.drawn), found.excluded, found.left_out) == (["72", "73"], ["72"], ["70", "71"])


@given(st.lists(st.text(), max_size=12))
def test_a_printed_list_is_read_back(options):
    for printed in (str(options), json.dumps(options), str(np.array(options, object)), repr(np.array(options, object))):
        assert unprinted(printed) == options
