import os
import pty
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runner.reports.html import to_html
from runner.reports.junit import to_junit
from runner.reports.markdown import to_markdown
from runner.reports.model import build_report, diff_filter
from runner.reports.several import joined_markdown, with_overview
from runner.reports.terminal import print_case, print_diff, print_jobs, print_report, report_text
from runner.reports.text import plain
from runner.views.base import DAILY_BUDGET
from runner.views.jobs import JobList, ListedJob
from runner.views.results import Override
from tests.reports.samples import AT, HOSTILE, KINDS, case, detail, diff, evaluation, job, side


def as_junit(report):
    return to_junit(report, [case for section in report.sections for case in section.cases])


FORMATS = [report_text, to_markdown, as_junit, to_html]
ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]")
COMMAND = re.compile(r"^\s*::|##\[", re.MULTILINE)
OWN_MARKDOWN = {"h3", "h4", "p", "strong", "em", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)
awkward = st.lists(
    st.sampled_from([*"\n\r\t \x1b\x85\xa0\\`*_[]()<>|#!@:-=+~&/.1a", "::", "##[", "---", "1. ", "www.a.bc"]),
    max_size=12,
).map("".join)


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def as_html(markdown):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown)


def report_of(text, kind="evaluate"):
    return build_report(job(KINDS[kind](text), text, kind=kind), diff(case(text, text)))


def outcomes(report, cases=()):
    tests = ElementTree.fromstring(to_junit(report, cases)).iter("testcase")
    return {test.get("name"): test[-1].tag for test in tests}


@pytest.mark.parametrize("render", [report_text, to_markdown, to_html])
def test_a_report_tells_its_story_in_order(render):
    result = evaluation(override=Override(by="ada", reason="accepted", at=AT))
    text = render(build_report(job(result), diff(case())))
    text = Tags(text.partition("<main")[2]).text if render is to_html else text
    story = [
        "overridden",
        "the mean fell",
        "what to do",
        "4 degraded",
        "0.828",
        "baseline bbbbbbbb",
        "reference cccccccc",
    ]
    story += ["about 0.018", "changed scoring set-up", "ada overrode", "within 30 days", "within 14 days"]
    story += ["helpful: judged", "(overdue)", "0.41 of a"]
    places = [text.lower().index(part) for part in story]
    assert places == sorted(places)


@pytest.mark.parametrize("render", FORMATS)
@pytest.mark.parametrize(
    ("kind", "figure"),
    [("noise_floor", "give or take 0.018"), ("rescore", "-0.028"), ("calibration", "0.913")],
)
def test_each_kind_gives_its_own_figure(render, kind, figure):
    assert figure in render(report_of("refunds", kind))


@pytest.mark.parametrize("render", FORMATS)
@pytest.mark.parametrize("state", ["queued", "running", "error", "cancelled", "over_budget"])
def test_a_job_with_no_result_shows_cause_or_progress_and_cost(render, state):
    error = "The key was refused" if state == "error" else None
    text = render(build_report(job(None, state=state, error=error), None))
    assert (error or "90 of 360 outputs") in text
    assert "0.41" in text and "Mean" not in text


def test_a_zero_is_a_figure_and_an_unknown_cost_is_not():
    text = report_text(build_report(job(evaluation(threshold=0), budget_usd=0, cost_usd=0), None))
    assert "under 0.000 fails" in text and "$0.00 of a $0.00 budget" in text
    assert "$0.000036 of" in report_text(build_report(job(evaluation(), cost_usd=0.000036), None))
    assert "cost is unknown" in report_text(build_report(job(evaluation(), cost_usd=None), None))


def test_a_mean_that_moved_stands_beside_the_one_that_decided():
    text = report_text(build_report(job(evaluation(mean=0.85, repeats=9)), None))
    assert "decided on a mean of 0.828 over 3 repeats" in text


def test_losses_come_before_gains_and_quarantined_cases_stay_out():
    cases = [case("gain", change="improved"), case("parked", quarantined=True), case("loss")]
    text = report_text(build_report(job(evaluation(verdict="pass")), diff(*cases)))
    assert text.index("loss  ") < text.index("gain  ") and "parked" not in text


def test_an_output_of_tool_calls_alone_shows_them():
    called = side("", 0)
    called.example.tool_calls = [{"name": "refund"}]
    text = report_text(build_report(job(evaluation()), diff(case(after=called))))
    assert '(tool calls) [{"name": "refund"}]' in text


def test_with_no_baseline_the_worst_cases_are_the_lowest():
    alone = job(evaluation(verdict="ungated", baseline=None))
    means = {"fine": 1, "half": 0.5, "wrong": 0}
    cases = [case(name, change="unchanged", before=None, after=side("x", at)) for name, at in means.items()]
    text = report_text(build_report(alone, diff(*cases)))
    assert (diff_filter(alone), diff_filter(job(evaluation())), diff_filter(job(None))) == (
        "all",
        "failed",
        None,
    )
    assert text.index("wrong  ") < text.index("half  ") and "fine" not in text


@pytest.mark.parametrize(
    ("result", "gate", "degraded"),
    [
        (evaluation(verdict="fail"), "failure", "failure"),
        (evaluation(verdict="inconclusive"), "failure", "failure"),
        (evaluation(verdict="pass"), "system-out", "system-out"),
        (evaluation(verdict="ungated"), "system-out", "system-out"),
        (evaluation(override=Override(by="ada", reason="accepted", at=AT)), "system-out", "system-out"),
        (None, "error", "system-out"),
    ],
)
def test_junit_agrees_with_the_exit_code(result, gate, degraded):
    cases = diff(case("worse"), case("better", change="improved"), case("parked", quarantined=True))
    report = build_report(job(result), cases)
    expected = {"gate": gate, "worse": degraded, "better": "system-out", "parked": "skipped"}
    assert outcomes(report, cases.cases) == expected
    totals = ElementTree.fromstring(to_junit(report, cases.cases)).attrib
    assert (totals["tests"], int(totals["failures"])) == ("4", [gate, degraded].count("failure"))


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_text_stays_text_in_html(kind):
    hostile, harmless = (Tags(to_html(report_of(text, kind))) for text in (HOSTILE, "x" * len(HOSTILE)))
    assert (hostile.tags, hostile.links) == (harmless.tags, harmless.links)
    assert all(link.startswith(("#", "data:")) for link in hostile.links)
    assert "<script>alert(1)</script> @team" in hostile.text and not ACTIVE.search(hostile.text)


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_text_stays_text_in_markdown(kind):
    html = as_html(to_markdown(report_of(HOSTILE, kind)))
    assert Tags(html).tags == Tags(as_html(to_markdown(report_of("refunds", kind)))).tags
    prose = Tags(re.sub("<pre>.*?</pre>", "", html, flags=re.DOTALL)).text
    assert not re.search(r"@team|#12|://|www\.", prose) and not ACTIVE.search(html)
    assert "<script>alert(1)</script> @team ![x]" in prose.replace("\u2060", "")


@quick
@given(awkward)
def test_no_text_adds_markup_to_markdown(text):
    markdown = to_markdown(report_of(text))
    tags, usual = (Tags(as_html(each)).tags for each in (markdown, to_markdown(report_of("refunds"))))
    assert set(tags) <= OWN_MARKDOWN - {"em"}
    assert all(tags.count(tag) == usual.count(tag) for tag in ("td", "h3", "h4", "pre"))
    assert not re.search("^/", markdown, re.MULTILINE)  # GitLab would run it as a quick action


def test_markdown_fits_any_limit_and_cuts_whole_blocks():
    cases = diff(*(case(f"c{number}", "é🙂 " * 40_000) for number in range(12)))
    report = build_report(job(evaluation()), cases, "https://evals.example/jobs/j1")
    whole = to_markdown(report)
    size = len(whole.encode())
    assert to_markdown(report, size) == whole
    for limit in (0, 3, 60, 120, 400, 1500, 4000, size - 1):
        cut = to_markdown(report, limit)
        assert len(cut.encode()) <= limit
        if limit >= 400:
            *kept, notice = cut.strip().split("\n\n")
            assert set(kept) <= set(whole.strip().split("\n\n")) and "Cut to fit" in notice
            assert "4 degraded" in cut and "(https://evals.example/jobs/j1)" in cut


@pytest.mark.parametrize("limit", [2000, 8000, 65_000])
def test_the_comment_on_many_suites_fits_and_keeps_the_red_ones(limit):
    red, green = (build_report(job(evaluation(verdict=v), v), diff(case())) for v in ("fail", "pass"))
    text = joined_markdown(with_overview([red] * 2 + [green] * 12), limit)
    assert len(text.encode()) <= limit and "2 of 14 suites block" in text and text.count("Fail: fail at") == 2
    assert text.count("Pass: pass at") == (12 if limit == 65_000 else 0)


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_text_stays_text_in_junit(kind):
    root = ElementTree.fromstring(as_junit(report_of(HOSTILE, kind)).encode())
    text = "".join(root.itertext())
    assert {element.tag for element in root.iter()} <= {
        "testsuites",
        "testsuite",
        "testcase",
        "properties",
        "property",
        "failure",
        "system-out",
    }
    assert "<script>alert(1)</script>" in text and not ACTIVE.search(text)


def test_hostile_text_stays_text_in_a_log(capsys):
    listed = ListedJob(**dict(job(None, HOSTILE)), verdict="fail", overridden=False, mean=0.5, delta=None)
    for kind in KINDS:
        print_report(report_of(HOSTILE, kind))
    print_diff(diff(case(HOSTILE, HOSTILE)))
    print_case(detail(HOSTILE))
    print_jobs(JobList(jobs=[listed], next=None))
    out = capsys.readouterr().out
    assert not ACTIVE.search(out) and not COMMAND.search(out)
    assert r"\x1b[31m\x07\x00\u202e\ud800" in out and "=SUM(1)" in out


def test_a_terminal_gets_colour_and_wrapping_from_fairdraw_alone():
    script = (
        "from runner.reports.terminal import print_case; from tests.reports.samples import HOSTILE, detail;"
        "print_case(detail(HOSTILE + ' ::warning::wrapped' * 9))"
    )
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "COLUMNS": "50", "PYTHONUTF8": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=theirs, env=env, cwd=Path(__file__).parents[2]
    ):
        os.close(theirs)
        shown = read_to_end(ours).replace("\r\n", "\n")
    text = re.sub(r"\x1b\[(0|1|2|1;31)m", "", shown)
    assert "\x1b[1;31m" in shown and "[red]a[/red]" in text
    assert not ACTIVE.search(text) and not COMMAND.search(text)
    assert max(map(len, text.partition("History")[0].splitlines())) <= 52


def read_to_end(terminal):
    chunks = []
    try:
        while chunk := os.read(terminal, 4096):
            chunks.append(chunk)
    except OSError:  # how Linux says that the other end has closed
        pass
    os.close(terminal)
    return b"".join(chunks).decode()


@quick
@given(awkward)
def test_plain_text_is_inert_and_stays_as_it_is(text):
    once = plain(text)
    assert not ACTIVE.search(once) and not COMMAND.search(once) and plain(once) == once


def test_plain_leaves_ordinary_text_alone():
    text = "std::error::Error\n\t日本語 👩‍🔬 ## a [b] {{7*7}}"
    assert plain(text) == text


def test_a_pass_explains_an_interval_that_lies_below_zero():
    def text(verdict):
        return report_text(build_report(job(evaluation(verdict=verdict)), None))

    assert "it is allowed" in text("pass")
    assert "it is allowed" not in text("fail")


@pytest.mark.parametrize("render", FORMATS)
def test_a_case_that_moved_is_never_called_unchanged(render):
    moved = case(change="unchanged", delta=-0.667, after=side("Soon.", 0.333))
    assert "lower but within its noise" in render(build_report(job(evaluation()), diff(moved)))


@pytest.mark.parametrize("render", FORMATS)
@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"result": evaluation()}, "fairdraw try --failed j1 --suite b.yaml --url https://evals.example"),
        ({"result": evaluation(verdict="inconclusive", advice="Split it.")}, "Split it."),
        ({"state": "error", "error": "it is down"}, "wait until it is back"),
        ({"state": "over_budget", "error": f"{DAILY_BUDGET} of $5 is spent"}, "again tomorrow"),
        ({"state": "cancelled"}, "run the check again"),
    ],
)
def test_every_format_says_what_to_do(render, fields, advice):
    stopped = job(**{"result": None, "suite": "b.yaml"} | fields)
    text = render(build_report(stopped, None, "https://evals.example/jobs/j1"))
    assert advice in text.partition("What to do")[2]
