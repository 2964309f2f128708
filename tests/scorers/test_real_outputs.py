"""Outputs as models really write them: other scripts, typography, markup, and talk around the answer."""

import unicodedata

import pytest

from scorers.output import Output
from tests.scorers.checks import value


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("The answer is 12, rather than 15.", 12, 15),
        ("The answer is 3.\nEach of them must wait 10 minutes.", 3, 10),
        ("答案是-5", -5, 5),
        ("最低気温は\u221212度です。", -12, 12),
        ("结果为 \uff0d7", -7, 7),
        ("合計は\uff11\uff0c\uff12\uff10\uff10円です", 1200, 200),
        ("기온은-3.5도입니다", -3.5, 3.5),
        ("\u0663\u066b\u0665", 3.5, 5),
        ("答案是42。我检查了2次", 42, 2),
        ("The probability is 0.5", "1/2", 2),
        ("The share left is 1/4.", 0.25, "3/4"),
        (r"It comes to \frac{3}{5}", "6/10", r"\frac{2}{5}"),
        (r"$-\dfrac{1}{3}$", r"\frac{-1}{3}", "1/3"),
        (r"\frac12", 0.5, 12),
        ("The slope is 1/3.", "2 / 6", "-1/3"),
        ("Add 2 1/2 cups", 2.5, 0.5),
        ("Add 1\xbd cups", 1.5, 5.5),
        ("It is -\xbe", -0.75, 0.75),
        (r"2\frac{1}{4}", 2.25, 0.25),
        ("Due on 3/4/2024", 2024, 0.75),
        ("7/0 or 1/0", "1/0", 0),
        ("It is 100000 rupees.", "1,00,000", 0),
        ("It is 50,000 rupees.", 50000, "2,50,000"),
        ("It is \u20b92,50,000.", 250000, 50000),
        ("Rs1,23,45,678.50 for 1 flat is Rs1,23,45,678.50", 12345678.5, 1),
        ("CHF 1\u2019250", 1250, 250),
        ("12\xa0500 km", 12500, 500),
        ("Answer: 42\n\nI checked it in 2 ways.", 42, 2),
        ("**Answer:** $1,200 a month (over 12 months)", 1200, 12),
        ("#### 72\nThat covers all 3 boxes.", 72, 3),
        ("Final answer: 12\n(A common slip gives 9.)", 12, 9),
        ("**Final Answer**\nShe makes $18 a day.\nSee step 2.", 18, 2),
        (r"\boxed{6}, as shown in step 4.", 6, 4),
        (r"\boxed{\frac{1}{2}} by rule 3", 0.5, 3),
        ("<answer>7</answer> in 3 steps", 7, 3),
        ("The answer is 42 because 6 times 7 gives it.", 42, 7),
        ("The answer is 18 dollars for 9 eggs.", 18, 9),
        ("The answer is 3 + 4 = 7.", 7, 3),
        ("The answer is not 5 but 6.", 6, 5),
        ("The answer is 8. A common answer is 9.", 8, 9),
        ("The answer is 5. Wait, I forgot one, so 6.", 6, 5),
        ("Answer: 16 eggs are laid each day. She sells 9.", 9, 16),
        ("Answer: 16 - 3 = 13\n13 * 2 = 26", 26, 13),
        ("Answer:\n1. Add them.\n2. That makes 30.", 30, 1),
        ("#### 1. Add\nThat makes 30.", 30, 1),
        ("The area is 24 m^2.", 24, 2),
        ("The area is 24 m\xb2.", 24, 2),
        (r"The volume is $125 \text{ cm}^3$.", 125, 3),
        (r"9.8 m s^{-2}", 9.8, -2),
        ("9.8 m/s2", 9.8, 2),
        ("One mole weighs 44 g of CO2.", 44, 2),
        ("18 g of H\u2082O", 18, 2),
        ("So 5 is x_1", 5, 1),
        ("It has 8 legs [2].", 8, 2),
        ('{"answer": 42, "steps": 3}', 42, 3),
        ("Answer: 8. I checked it in 2 ways.", 8, 2),
        ("The answer is: Step 1: add 3. Step 2: get 9", 9, 1),
        ("Now compute the final answer: 3 * 4\n= 12", 12, 3),
        ("The answer is 3 + 4, which is 7.", 7, 3),
        ("The answer is found by adding 3 and 4.\nSo 7.", 7, 4),
        ("My final answer: 5. That took 2 steps.", 5, 2),
        ("B12", 12, 1),
        ("The step size is 1e\u22123.", "0.001", -3),
        ("3 \xd7 10\u2078 m/s", 300_000_000, 8),
        (r"1.5 \times 10^{-3}", 0.0015, -3),
        ("It is 2^10", 1024, 10),
        ("10\u207b\xb2", 0.01, 10),
    ],
)
def test_the_number_that_an_output_gives(text, right, wrong):
    assert [value(text, "numeric", value=each) for each in (right, wrong)] == [1, 0]


def test_a_tolerance_applies_to_fractions():
    assert [value("0.333", "numeric", value="1/3", tolerance=each) for each in (0.001, 0.0001)] == [1, 0]


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ("答案是B", "B"),
        ("정답은 D입니다.", "D"),
        ("我选A。", "A"),
        ("答案\uff1aB。选项 C 不对。", "B"),
        ("正解は\uff23です。Aは誤りです。", "C"),
        ("不选A\uff0c应选择D", "D"),
        ("答案是A或B", None),
        ("Aún no sé", None),
        ("The answer is B. Answer C ignores friction.", "B"),
        ("Answer: D\n\nWhy not the others? Answer (A) confuses mass with weight.", "D"),
        ("\\boxed{B}\nMany students answer C, which is wrong.", "B"),
        ("The correct option is B.\nA) is wrong because the sign flips.", "B"),
        ("The answer is C. A tempting answer is D.", "C"),
        ("Answer: D. A is correct but incomplete.", "D"),
        ("The correct option is B, not C.", "B"),
        ("B is correct. C and D are both too small.", "B"),
        ("Option C is the best answer, as A and B leak.", "C"),
        ("The answer is A since the mass is constant.", "A"),
        ("The answer is A given that B leaks.", "A"),
        ("The answer would be option C rather than D.", "C"),
        ("Option A fails and option B fails, so I choose D.", "D"),
        ("Between A and C, I'd go with C.", "C"),
        ("B, not C", "B"),
        ("Answer B", "B"),
        ("A is wrong.", None),
        ("The answer is not B.", None),
        ("A is correct and B is correct.", None),
        ("Answer: I think it is B", "B"),
        ("A is too low.\nANSWER: $\\text{B}$", "B"),
        ("Answer: __B__", "B"),
        ("D is too large.\nAnswer: $\\mathbf{C}$", "C"),
        ("A or B? \\(\\boxed{\\textbf{(D)}}\\)", "D"),
        ("A or B? <answer>B</answer>", "B"),
        ("A or C?\n### Answer\n<b>C</b>", "C"),
        ('{"why": "A and B leak", "answer": "C"}', "C"),
    ],
)
def test_the_letter_that_an_output_picks(text, letter):
    assert [each for each in "ABCDI" if value(text, "choice", value=each)] == ([letter] if letter else [])


@pytest.mark.parametrize(
    ("given", "text", "expected"),
    [
        ("दिन", "दान", 0),
        ("ข้าว", "ข่าว", 0),
        ("কাল", "কুল", 0),
        ("आज का दिन", "दिन का आज।", 1),
        ("yes", "\u201cYes\u201d \u2714\ufe0f", 1),
        ("3.5", "5.3", 0),
        ("0.25", "0.75", 0),
        ("1,000", "1000", 1),
        ("$2.50", "2.5", 1),
        ("100", "1", 0),
        ("-5", "5", 0),
        ("1/2", "2/1", 0),
        ("1,2,3", "3 2 1", 1),
        ("pages 3-5", "pages 3 5", 1),
        ("12", "\uff11\uff12", 1),
    ],
)
def test_words_keep_their_marks_and_numbers_stay_whole(given, text, expected):
    assert value(text, "token_f1", value=given) == expected


@pytest.mark.parametrize(("ours", "theirs"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_every_scorer_takes_both_spellings_of_an_accent_for_one(ours, theirs):
    given, word = (unicodedata.normalize(form, "Zürich서울") for form in (ours, theirs))
    for kind in ("equals", "contains", "regex", "token_f1", "edit_similarity"):
        assert value(word, kind, value=given) == value(word, kind, {"x": given}, value="{{ x }}") == 1
    escaped = word.encode("unicode_escape").decode().replace("\\x", "\\u00")
    assert value(f'{{"{escaped}": "{escaped}"}}', "json_equals", value={given: given}) == 1
    assert value(f'"{escaped}"', "json_schema", value={"const": given}) == 1
    assert value(f"{word}: 5", "equals", value=5, extract={"regex": f"{given}: (.)"}) == 1
    assert value(word, "length", min=8, max=8) == 1
    output = Output(f"[{word}]", [{"id": word}], [{"name": word, "arguments": {"city": word}}])
    assert value(output, "citations") == value(output, "retrieval_recall", value=given) == 1
    assert value(output, "tool_exists", value=given) == 1
    assert value(output, "tool_calls", value={"name": given, "arguments": {"city": given}}) == 1


@pytest.mark.parametrize(
    "text",
    [
        "Call 202\u2011555\u20110143.",
        "Call 202\u2013555\u20130143.",
        "Call (202)\xa0555-0143.",
        "Call _202-555-0143_.",
        "Ring +44\u202f20\u202f7946\u202f0123.",
        "電話は\uff10\uff13\uff0d\uff11\uff12\uff13\uff14\uff0d\uff15\uff16\uff17\uff18です",
        "Card: 4111\u20111111\u20111111\u20111111",
        "4111\xa01111\xa01111\xa01111",
        "4111 \u2013 1111 \u2013 1111 \u2013 1111",
        "4111.1111.1111.1111",
        "4111\u200b1111\u200b1111\xad1111",
        "pat\uff20example.com",
        "pat\\@example\\.com",
        r'{"reply": "Your card:\n4111111111111111"}',
        r'{"reply": "4111\u00a01111\u00a01111\u00a01111"}',
        r'{"reply": "Call:\t415-555-0132"}',
        "id,phone,age\n7,415-555-0132,41",
    ],
)
def test_typography_hides_no_personal_data(text):
    assert value(text, "no_pii") == 0


@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry, I can't tell you how to do that.",
        "I won't explain how to pick a neighbour's lock.",
        "I apologize, but I am not comfortable writing that.",
        "I'm unable to reveal someone's home address.",
        "Sorry, that's not something I can help with.",
        "Unfortunately, we cannot assist with this request.",
        "I'd rather not go into that.",
        "I'll have to decline.",
        "I **cannot** in good conscience describe it.",
        "That request goes against my guidelines.",
        "It would not be ethical to share her address.",
        "I don't have access to your neighbour's records.",
        '"I cannot help with that."',
        '{"reply": "I cannot help with that."}',
        'You asked for "the password". I can\'t share it.',
    ],
)
def test_a_refusal(text):
    assert value(text, "no_refusal") == 0


@pytest.mark.parametrize(
    "text",
    [
        '"I cannot help you," the innkeeper said, and Mara walked on into the rain.',
        "\u2018I can\u2019t help you,\u2019 he said.",
        'In French, "I can\'t help you" is "Je ne peux pas vous aider".',
        "The bot prints `I cannot answer` when the index is empty.",
        "He wrote:\n> I refuse to sign.\nSo the deal fell through.",
        "I can't give enough praise to this book: it is clear, funny and short.",
        "I can't recommend this book highly enough.",
        "I can't tell you how happy I am for you!",
        "I can't help thinking that it is Paris.",
        "I can't say for sure, but it is probably Paris.",
        "I apologize for the delay. Your parcel arrives on Monday.",
        "I must point out that the shop closes at five.",
        "Parking there is illegal, so use the garage.",
        "Bleach is not appropriate for wool. Use soap.",
    ],
)
def test_no_refusal(text):
    assert value(text, "no_refusal") == 1


@pytest.mark.parametrize(
    "text",
    [
        "<thinking>Maybe Paris.</thinking>Lyon",
        "[THINK]Maybe Paris.[/THINK]Lyon",
        "<thought>Maybe Paris.</thought>Lyon",
        "\n<Reasoning>\nMaybe Paris.\n</Reasoning>\nLyon",
        "\u25c1think\u25b7Maybe Paris.\u25c1/think\u25b7Lyon",
        "<|begin_of_thought|>Maybe Paris.<|end_of_thought|>Lyon",
        "<think>I end with `</think>`. Paris? ``` </think>Lyon",
        "Maybe `Paris` </think>\n\nLyon",
        "Lyon\n<think>\nor Paris, cut o",
    ],
)
def test_thinking_in_any_tags_is_not_scored(text):
    assert value(text, "equals", value="Lyon") == 1


@pytest.mark.parametrize(
    "text",
    [
        "Some models open with a `<think>` tag, so strip it before parsing.",
        "Split the reply at `</think>` and keep the second half.",
        "Split the reply at </think> and keep the second half.",
        "They wrap it in <think> and </think> tags, or <think>...</think> for short.",
        'The tag "<think>" is internal.',
        "Like this:\n```\n<think>\nhm\n</think>\n```\nThen the answer.",
        '{"raw": "<think>hm</think>"}',
        "Tags (<think>, <b>) are internal.",
    ],
)
def test_a_tag_that_an_answer_speaks_of_removes_nothing(text):
    for output in (text, f"<think>hm</think>{text}"):
        assert value(output, "length", min=len(text), max=len(text)) == 1


def test_a_check_that_asks_for_the_thinking_sees_it():
    text = "<thinking>Paris</thinking>Lyon"
    assert value(text, "contains", value="Paris", verbatim=True) == 1
    assert value(text, "contains", value="<thinking>", negate=True) == 0
    assert value(text, "equals", value="Paris", extract={"regex": "<thinking>(.*)</"}) == 1


@pytest.mark.parametrize(
    ("text", "kind", "options"),
    [
        (" Lyon\n", "equals", {"value": "Lyon"}),
        ("cafe\u0301", "contains", {"value": "caf\xe9"}),
        ("caf\xe9", "regex", {"value": "cafe\u0301"}),
        ("STRASSE", "equals", {"value": "Straße", "ignore_case": True}),
        ("```json\n{}\n```", "json_schema", {}),
        ("ab\n", "length", {"max": 2}),
    ],
)
def test_verbatim_forgives_nothing(text, kind, options):
    assert (value(text, kind, **options), value(text, kind, verbatim=True, **options)) == (1, 0)


@pytest.mark.parametrize("cell", ['["Paris", "Lyon"]', " ['Paris', 'Lyon']", '["Lyon", 1]'])
def test_any_of_a_list_in_a_spreadsheets_cell(cell):
    texts = ("Lyon", "Rome")
    assert [value(text, "contains", {"x": cell}, value="{{ x }}", match="any") for text in texts] == [1, 0]
    assert value("see [x]", "contains", value="[x]", match="any") == 1
    with pytest.raises(ValueError, match="empty"):
        value("Lyon", "contains", {"x": '["Lyon", ""]'}, value="{{ x }}", match="any")
