import re
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from runner.errors import BadInput
from runner.git.trees import WorkingTree
from runner.suites.load import load_suite
from runner.suites.schema import suite_schema

SUITE = """\
cases: [{id: a, q: one, tags: [refunds, 2024], label: 007}, {id: b, q: two, label: Fraud, tags: other}]
target: {model: lab/small, prompt: "{{ q }}"}
scorers: [{type: equals, name: intent, value: "{{ label }}"}, {type: length, max: 9}]
gate:
  rules:
    - {scorer: intent, min: 1}
    - RULE
"""


def load(folder, rule):
    (folder / "fairdraw.yaml").write_text(SUITE.replace("RULE", rule))
    return load_suite(WorkingTree(folder))


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        ("{tag: 2024, scorer: length, tolerance: auto}", "scorer:length tag:2024"),
        ("{metric: cost, tag: refunds, max: 0.0010}", "cost tag:refunds"),
        ("{metric: f1, scorer: intent, class: 007, min: 0.90}", "f1:007 scorer:intent"),
        ("{metric: recall, scorer: intent, class: fraud, tolerance: 0.1}", "recall:fraud scorer:intent"),
        ("{metric: degraded, max: 0}", "degraded"),
    ],
)
def test_a_rule_names_its_metric_as_typed(tmp_path, rule, name):
    assert load(tmp_path, rule).gate.rules[1].key.name == name


def test_the_manuals_rules_load_and_editors_know_them(tmp_path):
    (example,) = re.findall(
        r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/gate.md").read_text(), re.S
    )
    text = SUITE.partition("gate:")[0].replace("type: length", "type: length, name: no_pii") + example
    (tmp_path / "fairdraw.yaml").write_text(text)
    assert len(load_suite(WorkingTree(tmp_path)).gate.rules) == 6
    assert jsonschema_rs.is_valid(suite_schema(), yaml.safe_load(text))
    assert not jsonschema_rs.is_valid(suite_schema(), yaml.safe_load(text.replace("cost", "speed")))


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("{scorer: intnet, min: 1}", "has the scorer 'intnet'. Did you mean 'intent'?"),
        ("{tag: billing, min: 1}", "has the tag 'billing'. There are: 2024, other, refunds."),
        ("{metric: recall, scorer: intent, class: spam, min: 1}", "has the class 'spam'"),
        ("{metric: recall, scorer: intent, tag: refunds, class: fraud, min: 1}", "no case with this tag"),
        ("{metric: recall, scorer: length, class: fraud, min: 1}", "classes need a scorer of type `equals`"),
        ("{metric: recall, scorer: intent, min: 1}", "needs a `class`"),
        ("{scorer: length, class: fraud, min: 1}", "needs a `metric`"),
        ("{metric: speed, max: 1}", "'speed' is not one of mean, "),
        ("{metric: cost, max_increse: 1}", "did you mean 'max_increase'?"),
        ("{metric: cost, max_increase: 25%}", "without quotes or units"),
        ("{metric: cost, max_increase: 25}", "25% is written 0.25"),
        ("{scorer:intent, min: 1}", "needs a space after its colon"),
        ("{metric: cost, tolerance: 0.1}", "takes `max` or `max_increase`"),
        ("{metric: cost, scorer: intent, max: 1}", "belongs to no scorer"),
        ("{tag: refunds}", "sets no limit"),
        ("{tag: refunds, min: 90}", "written 0.9"),
        ("{tag: refunds, min: 0.9, max: 0.5}", "no commit could pass"),
        ("{min: 0.9}", "set `threshold`"),
        ("{scorer: intent, min: 0.5}", "an earlier rule sets this"),
        ("refunds", "should be a mapping"),
    ],
)
def test_a_bad_rule_is_an_error_with_its_line(tmp_path, rule, said):
    with pytest.raises(BadInput, match=r"^fairdraw\.yaml, line 7: gate\.rules\[2\]") as raised:
        load(tmp_path, rule)
    assert said in str(raised.value)
