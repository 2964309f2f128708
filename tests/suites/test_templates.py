import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.suites.templates import TemplateProblem, renderer

FIELDS = {"q": "Hi", "n": 3, "ok": True, "no": None, "Best Answer": "é", "docs": [{"id": 1, "items": "<a>"}]}
render = renderer(FIELDS)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ docs }}", FIELDS["docs"]),
        ("{{ n * 2 }}", 6),
        ("{{ true }}", True),
        ("{{ no }}", None),
        ("{% filter fromjson %}[{% for d in docs %}{{ d.id }},{% endfor %} 2]{% endfilter %}", [1, 2]),
        ("{% filter fromyaml %}- role: {{ q }}{% endfilter %}", [{"role": "Hi"}]),
        ("{{ q }}\n", "Hi\n"),
        ("{{ok}} {{ no | tojson }} {{ docs }}", 'true null [{"id":1,"items":"<a>"}]'),
        ("{{ (ok) }} {{ no | default(1) }} {{ q ~ [ok, no] }}\n", "true 1 Hi[true,null]\n"),
        ('{"q": "{{ q }}"}', '{"q": "Hi"}'),
        ('{{ case["Best Answer"] }}{{ best_answer }}', "éé"),
        ("{{ best_answer }}", "é"),
        ("{{ docs[0].items | tojson }}", '"<a>"'),
        ("{{ docs | map(attribute='id') }}", [1]),
        ("{{ 'a; b'.split(';') | map('trim') | reverse }}", ["b", "a"]),
        ("{{ q[::-1] | e }}", "iH"),
        ("{% for i in range(n) if i is even %}{{ loop.index }}{{ q }}{% endfor %}", "1Hi2Hi"),
        ("{% for k, v in {'a': 1}.items() %}{{ k }}={{ v }}{% endfor %}", "a=1"),
        ("{% set x = q | upper %}{% if absent is defined %}?{% else %}{{ x }}{% endif %}", "HI"),
        ("{{ absent | default('none') }}{{ '!' if no }}", "none"),
        ("{{ '%.2f' | format(n) }} {{ 'a\nb' | indent(2) }}", "3.00 a\n  b"),
        ("{% raw %}{{ q }}{% endraw %}{# note #}", "{{ q }}"),
        ({"{{ q }}": ["{{ n }}", 1.5, None]}, {"{{ q }}": [3, 1.5, None]}),
    ],
)
def test_rendering(template, expected):
    assert render(template) == expected


@pytest.mark.parametrize("name", ["Hi", "{{ q }}", "{{ (q) }}", "{% if\r\nok -%}\r\n{{ q }}{% endif %}"])
def test_line_ends_are_sent_as_typed(name):
    assert render(f"a\r\n{name}\rb\x1c\n") == "a\r\nHi\rb\x1c\n"


def test_extra_names_last_for_one_call():
    assert render(["{{ sha }}/{{ q }}", "{{ sha[:2] }}"], {"sha": "abc"}) == ["abc/Hi", "ab"]
    with pytest.raises(TemplateProblem):
        render("{{ sha }}")


@settings(derandomize=True, deadline=None, database=None, max_examples=50)
@given(st.text().map("{{{{7*7}}}} {{# {{% x %}}\r\n{}".format))
def test_field_values_are_never_rendered(text):
    assert renderer({"q": text})(["{{ q }}", "a{{ q }}", "a{{ (q) }}"]) == [text, f"a{text}", f"a{text}"]


@pytest.mark.parametrize(
    "template",
    ["{{ x }}", "a {{ x | upper }}", "{{ [x] }}", "{{ case['x'] }}", "{% if x %}{% endif %}", "{{ x.y }}"],
)
def test_a_missing_field_is_named_with_those_there_are(template):
    with pytest.raises(TemplateProblem, match=r"'x'.*'q', 'n'.*'Best Answer'"):
        render(template)


@pytest.mark.parametrize("use", ["no", "(no)", "no | upper", "q ~ no", "'%s' % no", "case['no'] | trim"])
def test_null_is_never_sent_as_a_word(use):
    with pytest.raises(TemplateProblem, match="uses 'no' as text, but it is null"):
        render("Capital of {{ " + use + " }}?")


def test_a_guess_at_a_column_with_spaces_is_corrected():
    with pytest.raises(TemplateProblem, match="write best_answer"):
        render("{{ Best_Answer }}")


def test_long_fields_get_a_larger_allowance():
    assert len(renderer({"q": "x " * 2_000_000})("{{ q | replace('x', 'y') }}{{ q | trim }}")) == 7_999_999


HOSTILE = [
    ("{{ q", "unexpected end of template"),
    ("{{ ('- ' * 9999) | fromyaml }}", "fromyaml, line 1"),
    ("{{ q.__class__ }}", "no attribute"),
    ("{{ q['__class__'] }}", "no attribute"),
    ("{{ [q] | map(attribute='__class__') }}", "no attribute"),
    ("{{ self._TemplateReference__context }}", "no attribute"),
    ("{{ q.format(q) }}", "no attribute"),
    ("{{ q | attr('upper') }}", "No filter"),
    ("{{ range | upper }}", "not text"),
    ("{{ lipsum(10**9) }}", "missing"),
    ("{{ docs.append(1) }}", "no attribute"),
    ("{% include 'secret.txt' %}", "only if, for"),
    ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "only if, for"),
    ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "only if, for"),
    ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "too much"),
    ("{% for a in range(9999) %}" + "x" * 9999 + "{% endfor %}", "too much"),
    ("{{ 'x' * 10**10 }}", "too much"),
    ("{{ 10**10 * [1] }}", "too much"),
    ("{{ 9 ** (9 ** 9) }}", "too large"),
    ("{% set a = 9 %}" + "{% set a = a * a %}" * 60, "too large"),
    ("{% set a = q %}" + "{% set a = a ~ a %}" * 60, "too much"),
    ("{% set a = q %}" + "{% set a = [a, a] %}" * 60 + "{{ a }}", "too much"),
    ("{{ q | center(10**10) }}", "width"),
    ("{{ [q] | map('indent', 10**10, true) }}", "width"),
    ("{{ [1] | batch(10**10, 0) }}", "width"),
    ("{{ 1 | round(-10**9) }}", "width"),
    ("{{ '%9999999999d' % 1 }}", "width"),
    ("{{ '%9999999999d' is odd }}", "invalid literal"),
    ("{{ ('x' * 99999) | replace('x', 'y' * 99999) }}", "too much"),
    ("{{ ('x' * 99999).join('y' * 99999) }}", "too much"),
    ("{{ '\\ud800' }}", "surrogate"),
    ("{{ 1e308 * 10 }}", "not finite"),
    ("{{ " + "(" * 3000 + "1" + ")" * 3000 + " }}", "nested too deeply"),
    ("{{ " + "1+" * 20_000 + "1 }}", "tokens"),
]


@pytest.mark.parametrize(("template", "message"), HOSTILE, ids=[template[:40] for template, _ in HOSTILE])
def test_hostile_templates_are_refused(template, message):
    with pytest.raises(TemplateProblem, match=re.escape(message)):
        render(template)


def test_plain_templates_cannot_multiply_a_field_without_bound():
    with pytest.raises(TemplateProblem, match="too much"):
        renderer({"q": "x" * 100_000})("{{q}}" * 1000)
