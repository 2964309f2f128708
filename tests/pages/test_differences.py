import re
from html import unescape

from hypothesis import given, settings
from hypothesis import strategies as st

from runner.pages.differences import marked

texts = st.text("ab <&>.!\n_日本é", max_size=30)


def marks(html):
    return re.findall(r"<(?:del|ins)>(.*?)</", html)


def test_only_the_words_that_differ_are_marked():
    old, new = marked(["Hello. Refunds take 30 days. Bye.", "Hello. Refunds take 14 days. Bye."])
    assert (marks(old), marks(new)) == (["30 "], ["14 "])


def test_text_with_no_spaces_is_compared_by_character():
    assert [marks(html) for html in marked(["首都は東京です", "首都は大阪です"])] == [["東京"], ["大阪"]]


def test_two_edits_in_100_kb_are_two_marks():
    words = [f"w{number}{'.' * (number % 15 == 0)}" for number in range(17_000)]
    edited = ["New", *words[:9001], "other", *words[9002:]]
    assert marks(marked([" ".join(words), " ".join(edited)])[1]) == ["New ", "other "]


def test_an_edit_deep_in_a_long_prompt_is_shown_with_only_its_surroundings():
    filler = "Be kind. " * 100
    old, new = marked([f"{filler}Say 30. {filler}", f"{filler}Say 14. {filler}"], around=10)
    assert (old, marks(new)) == (" […] kind. Say <del>30</del>. Be kind. […] ", ["14"])


@settings(derandomize=True, deadline=None, database=None)
@given(texts, texts)
def test_marking_keeps_both_texts_and_adds_no_other_markup(old, new):
    for text, html in zip((old, new), marked([old, new]), strict=True):
        bare = re.sub("</?(del|ins)>", "", html)
        assert "<" not in bare and unescape(bare) == text
