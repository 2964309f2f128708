import csv
import io
import json
import re
from datetime import date

import openpyxl
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.errors import BadInput
from runner.git.trees import WorkingTree
from runner.suites.cases import derived_id
from runner.suites.load import load_cases

PROPERTY = settings(derandomize=True, deadline=None, database=None, max_examples=40)
CLEAN = [{"question": "Où, donc?", "answer": "007"}, {"question": 'Say "hi"\nnow', "answer": "NA"}]
BODY = '"Où, donc?",007\n"Say ""hi""\nnow",NA\n'
CSV = "question,answer\n" + BODY
JSONL = "".join(json.dumps(row) + "\n" for row in CLEAN)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")

    def load(name, content):
        (folder / name.partition("#")[0]).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return load_cases(WorkingTree(folder), name)

    return load


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


SAME = {
    "bom-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": 'question;answer\nOù, donc?;007\n"Say ""hi""\nnow";NA\n',
    "declared.csv": 'sep=;\nquestion;answer\nOù, donc?;007\n"Say ""hi""\nnow";NA',
    "blank-rows.csv": "\n,\nquestion,answer\n\n" + BODY + ",\n\n",
    "title.csv": "Support cases,\n\n" + CSV,
    "spaced.csv": 'question, answer\n"Où, donc?", 007\n"Say ""hi""\nnow", NA\n',
    "trailing.csv": 'question,answer,,\n"Où, donc?",007,,\n"Say ""hi""\nnow",NA,,,\n',
    "pandas.csv": ',question,answer\n0,"Où, donc?",007\n1,"Say ""hi""\nnow",NA\n',
    "joined.CSV": CSV + "question,answer\n",
    "tabs.tsv": 'question\tanswer\nOù, donc?\t007\n"Say ""hi""\nnow"\tNA\n',
    "blank-lines.jsonl": "\ufeff\r\n" + JSONL.replace("\n", "\r\n\r\n"),
    "list.json": json.dumps(CLEAN),
    "wrapped.json": json.dumps({"cases": CLEAN}),
    "list.yaml": '---\n- {question: "Où, donc?", answer: 007}\n'
    '- question: |-\n    Say "hi"\n    now\n  answer: NA\n',
    "notes.xlsx": workbook(
        notes=[["Read me"]], cases=[[], list(CLEAN[0]), *(list(r.values()) for r in CLEAN)]
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_every_way_of_saving_gives_the_same_cases(load, name):
    cases = load(name, SAME[name])
    assert [case.fields for case in cases] == CLEAN
    assert [case.id for case in cases] == [case.id for case in load("clean.jsonl", JSONL)]


def test_derived_ids_stay_the_same_across_releases_and_formats(load):
    assert load("a.yaml", "- {q: No, a: 1.10}")[0].id == "edd48b1283f8"
    typed = load("a.jsonl", '{"n": 5, "ok": true, "note": null, "tags": ["x"], "severity": "low"}')
    assert typed[0].id == load("a.csv", "ok,note,n\ntrue,,5")[0].id


def test_yaml_text_arrives_as_typed(load):
    [case] = load(
        "a.yaml", "- {a: No, b: 01234, c: 1.10, d: 2024-01-31, e: 1e3, f: 12:30, g: 5, h: [true, True]}"
    )
    assert list(case.fields.values()) == [
        "No",
        "01234",
        "1.10",
        "2024-01-31",
        "1e3",
        "12:30",
        5,
        [True, "True"],
    ]


def test_yaml_anchors_and_merges(load):
    cases = load("a.yaml", "- &first {q: one, a: same}\n- {q: two, <<: *first}\n")
    assert cases[1].fields == {"q": "two", "a": "same"}


def test_long_json_numbers_keep_their_digits(load):
    [case] = load("a.jsonl", '{"id": 123456789012345678901234, "n": 9007199254740993}')
    assert (case.id, case.fields["n"]) == ("123456789012345678901234", 9007199254740993)


def test_a_single_column_keeps_its_punctuation(load):
    cases = load("a.csv", "question\none; two\nthree; four\nquestion\n")
    assert [case.fields["question"] for case in cases] == ["one; two", "three; four", "question"]


def test_a_single_column_beside_row_numbers_keeps_its_header(load):
    cases = load("a.csv", ",question\n0,one\n1,two\n2,three\n")
    assert [case.fields for case in cases] == [{"question": text} for text in ("one", "two", "three")]


def test_workbook_cells_read_as_shown_and_a_sheet_can_be_named(load):
    data = workbook(
        a=[["n", "x", "day", "ok"], [42, 0.1 + 0.2, date(2024, 2, 1), True]], b=[["p", "q"], [1, 2]]
    )
    assert load("a.xlsx#a", data)[0].fields == {"n": "42", "x": "0.3", "day": "2024-02-01", "ok": "true"}
    with pytest.raises(BadInput, match=r"several sheets.*'#a'"):
        load("a.xlsx", data)


def test_a_cell_that_shows_an_error_is_refused(load):
    with pytest.raises(BadInput, match=r"a\.xlsx: cell AB2 shows the error #REF!"):
        load("a.xlsx", workbook(a=[[f"c{n}" for n in range(28)], [*"x" * 27, "#REF!"]]))


def test_a_stray_cell_in_the_far_corner_cannot_exhaust_memory(load):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD6000"] = "x"
    book.save(saved := io.BytesIO())
    with pytest.raises(BadInput, match="too large"):
        load("a.xlsx", saved.getvalue())


def test_reordering_changes_nothing_and_identical_rows_stay_separate(load):
    rows = ["same,low", "other,", "same,critical", "same,low"]
    forward, backward = (
        sorted((case.id, case.severity) for case in load("a.csv", "\n".join(["q,severity", *order])))
        for order in (rows, rows[::-1])
    )
    assert forward == backward
    assert len(dict(forward)) == 4


def test_reserved_columns(load):
    first, second = load(
        "a.csv", 'ID,q,Tags,Severity,scorers\n x ,1,"a, b",Critical,"{type: contains, value: 1.10}"\n,2,,,\n'
    )
    assert (first.id, first.tags, first.severity, first.where) == (
        "x",
        ("a", "b"),
        "critical",
        "a.csv, row 2",
    )
    assert [(scorer.name, scorer.value) for scorer in first.scorers] == [("contains", "1.10")]
    assert (second.fields, second.tags, second.severity, list(second.scorers)) == (
        {"q": "2"},
        (),
        "normal",
        [],
    )


def test_reserved_keys_in_any_letter_case_keep_the_cases_id(load):
    row = {"q": "1", "Tags": ["geo"], "SEVERITY ": "Critical", "Scorers": {"type": "no_pii"}}
    for name in ("a.jsonl", "a.yaml"):
        [case] = load(name, json.dumps(row if name == "a.jsonl" else [row]))
        assert (case.tags, case.severity, case.scorers[0].type) == (("geo",), "critical", "no_pii")
        assert (case.fields, case.id) == (row, derived_id(row))


LAUGHS = "- a0: &a0 [x, x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "- a0: &a0 []\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
REFUSED = [
    ("a.csv", "q,a\n1,2\n1,2,3\n", "a.csv, row 3: the row has 3 cells and the header has 2"),
    ("a.csv", "q\nplain\nHello, world\n", "a.csv, row 3: the row has 2 cells"),
    ("a.csv", 'q,a\n1,2\n"open,2\n3,4\n', "a.csv, row 3: a quotation mark is unclosed"),
    ("a.csv", "q,a\n1,2\n3,4\nExported today\n", "a.csv, row 4: 'Exported today' stands alone"),
    ("a.csv", "q,q\n1,2\n", "two columns are named 'q'"),
    ("a.csv", "q,,a\n1,2,3\n", "column 2 holds '2' but has no name"),
    ("a.csv", "q,a\n", "there are no cases"),
    ("a.csv", "q\nx\nOù\n".encode("cp1252"), "a.csv, line 3: the file is not UTF-8"),
    ("a.csv", "q,a\n1,2\n".encode("utf-16-le"), "`encoding`"),
    ("a.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "a.csv is a Git LFS pointer"),
    (
        "a.jsonl",
        '{"id": 1}\n{"id": "1"}',
        "a.jsonl, line 2: duplicate id '1', already used at a.jsonl, line 1",
    ),
    ("a.jsonl", '{"q": 1}\n\n{"q": NaN}', "a.jsonl, line 3, column 7: not valid JSON"),
    ("a.jsonl", "[1]", "a.jsonl, line 1: a case is a mapping"),
    ("a.jsonl", '{"id": "a\\u001b[0m"}', "without control characters"),
    ("a.jsonl", json.dumps({"id": "x" * 201}), "at most 200"),
    ("a.jsonl", '{"severity": "P1"}', "severity: 'p1' is not one of"),
    (
        "a.jsonl",
        '{"scorers": [{"type": "equals"}]}',
        "a.jsonl, line 1: scorers[1].value: this key is required",
    ),
    ("a.jsonl", '{"q": ' + "[" * 64 + "]" * 64 + "}", "limit of 64 levels"),
    ("a.json", '[\n{"q": 1},\n{"q": }]', "a.json, line 3"),
    ("a.yaml", "- q: 1\n  q: 2\n", "a.yaml, line 2: the key 'q' is already set on line 1"),
    ("a.yaml", "- q: 1\n\ta: 2\n", "Indent with spaces"),
    ("a.yaml", "- q: 1\n---\n- q: 2\n", "a second YAML document"),
    ("a.yaml", "- q: !!python/name:os.getcwd\n", "is not supported"),
    ("a.yaml", "- &self {q: *self}", "names no earlier anchor"),
    ("a.yaml", "[" * 100_000, "a.yaml, line 1"),
    ("a.yaml", LAUGHS, "aliases expand"),
    ("a.yaml", TOWER, "limit of 64 levels"),
    ("a.xlsx", "not a workbook", "not a readable workbook"),
    ("a.txt", "q", "a case file's name ends in"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[row[2] for row in REFUSED])
def test_refusals_name_the_place_and_the_cause(load, name, content, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(name, content)


def test_the_limit_on_cases(load):
    with pytest.raises(BadInput, match="row 200002: more than the limit of 200,000 cases"):
        load("a.csv", "id\n" + "1\n" * 200_001)


CELL = st.text(
    st.characters(codec="utf-8", exclude_characters="\r") | st.sampled_from(',;\t|"\n {#'), max_size=12
)


@PROPERTY
@given(st.lists(st.fixed_dictionaries({"q": CELL.map("x{}".format), "a": CELL}), min_size=1, max_size=5))
def test_any_text_survives_every_format(load, rows):
    files = {"a.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)}
    files["a.yaml"] = yaml.safe_dump(rows, default_style='"')
    for name, delimiter in (("a.csv", ","), ("b.csv", ";"), ("a.tsv", "\t")):
        csv.writer(out := io.StringIO(), delimiter=delimiter).writerows(
            [["q", "a"], *([r["q"], r["a"]] for r in rows)]
        )
        files[name] = out.getvalue()
    loaded = [load(name, content) for name, content in files.items()]
    assert all([case.fields for case in cases] == rows for cases in loaded)
    assert len({tuple(case.id for case in cases) for cases in loaded}) == 1


PIECES = [
    *'[]{}:,;"\n\t-&*!|>#\0 ',
    "- ",
    ": ",
    "id",
    "tags",
    "scorers",
    "type",
    "<<",
    "1",
    "null",
    "\\ud800",
    "é",
]


@settings(PROPERTY, max_examples=150)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_file_gives_cases_or_a_message_with_its_name(load, text):
    for name in ("a.csv", "a.json", "a.jsonl", "a.yaml"):
        try:
            assert all(case.id for case in load(name, text))
        except BadInput as error:
            assert str(error).startswith(name)
