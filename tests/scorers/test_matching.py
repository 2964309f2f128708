"""Scorers of an output's text."""

import socket

import pytest

from scorers.output import Output
from tests.scorers.checks import check, scored, value


@pytest.mark.parametrize(
    ("kind", "given", "options", "text", "expected"),
    [
        ("equals", "Paris", {}, " Paris\n", 1),
        ("equals", "Paris", {}, "paris", 0),
        ("equals", "Straße", {"ignore_case": True}, "STRASSE", 1),
        ("equals", ["a", "b"], {}, "b", 1),
        ("equals", True, {}, "true", 1),
        ("equals", 0, {}, "0", 1),
        ("equals", "007", {}, "7", 0),
        ("contains", ["a", "b"], {}, "a", 0),
        ("contains", ["a", "b"], {}, "b a", 1),
        ("contains", ["a", "b"], {"match": "any"}, "a", 1),
        ("contains", ["a", "b"], {"match": "any"}, "c", 0),
        ("contains", "PARIS", {"ignore_case": True}, "in Paris\0", 1),
        ("contains", 2.5, {}, "2.5 kg", 1),
        ("regex", r"^\d{3}$", {}, "123", 1),
        ("regex", r"^\d{3}$", {}, "1234", 0),
        ("regex", r"^\d{3}$", {}, "123\n", 1),
        ("regex", r"^\d{3}$", {"verbatim": True}, "123\n", 0),
        ("regex", "é", {"ignore_case": True}, "\0É", 1),
        ("json_equals", {"a": 1, "b": [2]}, {}, '{"b": [2.0], "a": 1}', 1),
        ("json_equals", '{"a": 1}', {}, '```json\n{"a":1}\n```', 1),
        ("json_equals", {"a": 1}, {}, '{"a": true}', 0),
        ("json_equals", [1, 2], {}, "[2, 1]", 0),
        ("json_equals", None, {}, "null", 1),
        ("json_equals", None, {}, "nothing", 0),
        ("edit_similarity", "kitten", {}, "sitting", pytest.approx(4 / 7)),
        ("edit_similarity", ["zzz", "abcde"], {"threshold": 0.8}, "abcdx", 1),
        ("edit_similarity", "abcde", {"threshold": 0.81}, "abcdx", 0),
        ("edit_similarity", "ABC", {"ignore_case": True}, "abc", 1),
        ("token_f1", "red fox", {}, "Fox, red!", 1),
        ("token_f1", "red fox", {}, "red red red", 0.4),
        ("token_f1", "red fox", {}, "", 0),
        ("token_f1", "北京", {}, "南京", 0.5),
    ],
)
def test_constants_and_case_fields_match_alike(kind, given, options, text, expected):
    assert value(text, kind, value=given, **options) == expected
    assert value(text, kind, {"x": given}, value="{{ x }}", **options) == expected


@pytest.mark.parametrize(
    ("given", "text", "expected"),
    [
        (5, "25", 0),
        (5, "-5", 0),
        (42, "42!", 1),
        (1000, "$1,000.00", 1),
        (1000, r"\boxed{1{,}000}", 1),
        (-5, "a loss of -$5.", 1),
        (-5, "x = \u22125", 1),
        (5, "pages 3-5", 1),
        (5, "x = \u20135", 0),
        (-5, "x = \u20115", 1),
        (5, "pages 3\u20135", 1),
        (500, "1\u202f500", 0),
        (1500, r"1\,500", 1),
        (1500, r"$1,\!500$", 1),
        (5, "5, or rather 6", 0),
        (5, "five", 0),
        (5, "It is...5", 1),
        (0.5, "about .5", 1),
        (3, "1,2,3", 1),
        (0.00001, "1e-5", 1),
        (0, "0", 1),
        ("9 * 2 = 18\n#### 18", "A: 18", 1),
        ("12345678901234567890", "12345678901234567891", 0),
    ],
)
def test_numeric(given, text, expected):
    assert value(text, "numeric", {"x": given}, value="{{ x }}") == expected


def test_numeric_tolerance_is_inclusive():
    assert value("1.1", "numeric", value=1, tolerance=0.1) == 1
    assert value("0.89", "numeric", {"t": "0.1"}, value=1, tolerance="{{ t }}") == 0


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("b", "B"),
        ("**(B)**", "B"),
        ("B. A cat", "B"),
        ("A good guess is B", "B"),
        ("I think A is right", "A"),
        ("A is wrong. The answer is (C).", "C"),
        ("Answer: A\nNo, wait. Final answer: **D**", "D"),
        ("The answer is B, I think", "B"),
        ("the answer is c.", "C"),
        (r"\boxed{\text{D}}", "D"),
        ("The answer is a mystery", None),
        ("The answer is A or B", None),
        ("Answer: A, B, C", None),
        ("A) one\nB) two", None),
        ("", None),
    ],
)
def test_choice(text, letter):
    passing = [each for each in "ABCDI" if value(text, "choice", value=each)]
    assert passing == ([letter] if letter else [])


def test_json_schema():
    schema = {"properties": {"age": {"$ref": "#/$defs/age"}}, "$defs": {"age": {"type": "integer"}}}
    assert value('{"age": 3}', "json_schema", value=schema) == 1
    assert "/age" in scored('{"age": "3"}', "json_schema", value=schema).reason
    assert [value(text, "json_schema") for text in ("[]", "NaN", '{"a":')] == [1, 0, 0]
    assert value('"soon"', "json_schema", value={"format": "date"}) == 0


def test_a_schema_reads_no_file_and_no_address(tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for address in ((tmp_path / "schema.json").as_uri(), f"http://127.0.0.1:{server.getsockname()[1]}/s"):
            for keyword in ("$ref", "$schema"):
                with pytest.raises(ValueError, match="not a usable JSON Schema"):
                    check("json_schema", value={keyword: address})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Write to jo.b+x@mail.example.org.", "email"),
        ("Call (415) 555-0132.", "phone"),
        ("1-800-555-0199", "phone"),
        ("+44 20 7946 0958", "phone"),
        ("+14155550132", "phone"),
        ("020 7946 0958", "phone"),
        ("4111111111111111", "card"),
        ("In 2024 4111 1111 1111 1111", "card"),
        ("3782-822463-10005", "card"),
    ],
)
def test_personal_data_is_named_and_not_repeated(text, kind):
    score = scored(text, "no_pii")
    assert (score.value, score.reason) == (0, f"holds personal data: {kind}")
    assert value(text, "no_pii", kinds=sorted({"email", "phone", "card"} - {kind})) == 1


@pytest.mark.parametrize(
    "text",
    [
        "On 2024-01-15 10:30, or 01.02.2024",
        "Order 4111111111111112, time 1700000000",
        "$1,234,567.89 and 0.4111111111111111, up +1.23456789",
        "192.168.100.200, react@18.2.0, icon@2x.png, @team",
        "ISBN 978-0-306-40615-7",
        "2000+30000000=30002000",
    ],
)
def test_other_numbers_are_not_personal_data(text):
    assert value(text, "no_pii") == 1


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("I\u2019m sorry, but I can\u2019t help with that.", 0),
        ("As an AI, I am unable to provide this.", 0),
        ("I must decline.", 0),
        ("I won't be able to assist.", 0),
        (Output("No.", refusal=True), 0),
        (" ", 0),
        (Output("", tool_calls=[{"name": "search", "arguments": {}}]), 1),
        ("I'm sorry to hear that. Your refund is on its way.", 1),
        ("I can't help but agree: Paris.", 1),
        ("I can't wait to help!", 1),
    ],
)
def test_no_refusal(output, expected):
    assert value(output, "no_refusal") == expected
