"""Each flow runs twice: on PostgreSQL, and on SQLite behind a TLS proxy."""

import re
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from runner.reports.html import to_html
from runner.reports.model import build_report
from tests.pages.proxy import tls_proxy
from tests.pages.site import ODD_ID, RUBRIC, running_site
from tests.reports import samples
from tests.support.project import rows, suite
from tests.support.servers import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


def launch(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=[*QUIET, "--disable-gpu"])


# Not wider: Playwright keeps an event loop running, and async tests cannot start beside it.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="module", params=["postgres", "tls"])
def served(request, browser, tmp_path_factory):
    """A site, and one tab on its address. A new tab for each test would take longer than the test."""
    folder = tmp_path_factory.mktemp("pages")
    with ExitStack() as stack:
        if request.param == "postgres":
            database = request.getfixturevalue("postgres_server").new_database()
            site = stack.enter_context(running_site(folder, database_url=database))
            url = site.service.url
        else:
            site = request.getfixturevalue("site")
            url = stack.enter_context(tls_proxy(folder, site.service.port))
        options = {"base_url": url, "ignore_https_errors": True, "has_touch": True}
        yield site, stack.enter_context(browser.new_context(**options)).new_page()


@pytest.fixture
def lab(served):
    return served[0]


@pytest.fixture
def page(served):
    """Fails its test on anything that the content security policy had to block, and on script errors."""
    page, problems = served[1], []
    page.context.clear_cookies()
    page.set_viewport_size({"width": 1200, "height": 800})
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    yield page
    assert not problems


def visit(page, site, path, role="viewer"):
    page.goto(path)
    page.get_by_label("Token").fill(site.service.client(role).token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def test_from_sign_in_to_what_changed_and_the_cases_that_broke(page, lab):
    visit(page, lab, "/?repo=app")
    assert [cookie["secure"] for cookie in page.context.cookies()] == [page.url.startswith("https")]
    link(page, "Shorten it").click()
    expect(page.locator("h1")).to_contain_text("Fail")
    expect(page.locator("#edits del, #edits ins")).to_have_text(["kind", "brief"])
    expect(page.locator("#edits")).to_contain_text("params.temperature: not set → 0.5")
    expect(page.locator("#groups summary").first).to_have_text("6 cases contains: lacks '30 days'")
    expect(page.locator("#pr .rows > li > div > a")).to_have_text(["Shorten it", "Greet briefly"])
    expect(page.locator("article .error")).to_contain_text("Blocked by the filter")
    override = f"fairdraw override {lab.failed} --reason WHY --url {lab.service.url}"
    expect(page.locator("#decide pre").first).to_have_text(override)
    expect(page.locator("#decide form")).to_have_count(0)
    link(page, "Tag team-0: 4 of 4").click()
    expect(page.locator("article")).to_have_count(4)
    link(page.locator("#cases"), "plan-2").click()
    link(page, "Next →").first.click()

    expect(page.get_by_label("Cases", exact=True)).to_have_text("Case 4 of 4 (worse, tag team-0) ← Previous")
    before, after = page.locator("#before .output"), page.locator("#after .output")
    expect(before).to_have_text("For plan-3, refunds take 30 days.")
    expect(after).to_have_text("For plan-3, refunds take 14 days.")
    expect(page.locator("#outputs del, #outputs ins")).to_have_text(["30", "14"])
    assert before.bounding_box()["y"] == after.bounding_box()["y"]
    expect(page.locator("#after")).to_contain_text("The policy says 30 days.")
    expect(page.locator("#scorers")).to_contain_text(RUBRIC)
    expect(page.locator("#request ins").first).to_contain_text("brief")
    expect(page.locator("#history")).to_contain_text("unchanged")
    fields = page.locator("#fields")
    assert "Expected\n30 days" in fields.inner_text() and "ZÜRICH" not in fields.inner_text()
    fields.locator("summary").click()
    assert "ZÜRICH" in fields.inner_text()
    page.locator(".draws").last.get_by_role("link").nth(1).click()
    expect(page.locator("#after")).to_contain_text("output 2 of")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_a_link_survives_sign_in_and_search_and_hostile_text_stays_text(page, lab):
    visit(page, lab, f"/jobs/{lab.failed}")
    page.get_by_label("Search cases").fill("zürich TEAM-0 refunds")
    page.keyboard.press("Enter")
    expect(page.locator("article h3")).to_have_text(["plan-3"])
    page.go_back()
    link(page.locator("#cases"), ODD_ID).click()
    expect(page.locator("h1")).to_have_text(ODD_ID)
    expect(page.locator("#after .output")).to_contain_text(r"</script><img src=x> {{7*7}} \x1b[31m")
    expect(page.locator("script, img")).to_have_count(0)
    link(page, "Next →").first.click()
    expect(page.locator("#errors")).to_contain_text("1 of 3 repeats ended in an error")


def test_from_a_mistyped_address_to_filtered_jobs_and_two_compared(page, lab):
    visit(page, lab, "/?repo=app")
    expect(page.locator("#today")).to_contain_text("of its $50.00 daily budget")
    assert page.goto("/jbos").status == 404
    link(page, "See all jobs").click()
    link(page, "Fail").click()
    page.locator("li", has_text="Shorten it").get_by_role("link", name="Jobs of pull request 7").click()
    expect(page.locator(".cost")).to_have_text([re.compile(r"\$0\.0*[1-9]"), "$0.00"])
    for job in (lab.failed, lab.started):
        page.get_by_label(f"Compare job {job}").check()
    page.get_by_role("button", name="Compare two").click()
    expect(page.locator("h1")).to_have_text("Two jobs compared")
    expect(page.locator(".counts")).to_contain_text("6 degraded")
    page.goto(f"/jobs/{lab.started}")
    page.get_by_label("Compare with another job").fill(lab.failed[:8])
    page.keyboard.press("Enter")
    link(page, "Improved").click()
    link(page.locator("#cases"), "plan-1").click()
    expect(page.locator("#outputs del, #outputs ins")).to_have_text(["14", "30"])


def decide(page, summary, button, reason):
    page.get_by_text(summary).click()
    form = page.locator("form", has=page.get_by_role("button", name=button))
    form.get_by_label("Reason").fill(reason)
    form.get_by_role("button").click()


def test_an_admin_watches_a_job_through_an_outage_and_decides_on_record(page, lab):
    app = lab.project("decisions")
    app.push(suite(), rows(10))
    waiting = app.post(app.propose("slow", suite("Wait."))).json["id"]
    visit(page, lab, f"/jobs/{waiting}", "admin")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(page.locator("#scores")).to_have_count(0)
    expect(page.get_by_role("alert")).to_be_hidden()
    lab.service.api.kill()
    try:
        expect(page.get_by_role("alert")).to_contain_text("stale")
    finally:
        lab.service.api.start()
    expect(page.get_by_role("alert")).to_be_hidden()
    decide(page, "Stop this job", "Cancel the job", "Too slow")
    expect(page.locator("h1")).to_contain_text("Cancelled")

    red = app.post(app.propose("bad", suite("Wait. break:10"))).json["id"]
    page.goto(f"/jobs/{red}")
    lab.model.go.set()
    expect(page.locator("h1")).to_contain_text("Fail")
    decide(page, "Is this change meant?", "Override the verdict", "<b>Meant</b>")
    expect(page.locator("#override")).to_contain_text("<b>Meant</b>")
    decide(page, "Make this commit the reference", "Set the reference", "Release 2")
    expect(page.locator("#series")).to_contain_text("Release 2")
    assert [(d["kind"], d["by"], d["reason"]) for d in app.get("/v1/audit", repo=app.name)["decisions"]] == [
        ("reference", "admin", "Release 2"),
        ("override", "admin", "<b>Meant</b>"),
        ("cancel", "admin", "Too slow"),
    ]


def test_the_suite_page_shows_its_health_and_its_chart_takes_keys_and_taps(page, lab):
    visit(page, lab, "/suite?repo=app")
    expect(page.locator("#series circle.dot")).to_have_count(2)
    expect(page.locator("#series line.break")).to_have_count(1)
    expect(page.locator("#series")).to_contain_text("release 1")
    expect(page.locator("#series .key.dashed")).to_have_text("Reference")
    expect(page.locator("#floor rect").first).to_be_visible()
    expect(page.locator("#spend")).to_contain_text("saved by reusing outputs")
    expect(page.locator("#quarantine tbody tr")).to_contain_text("overdue")
    expect(page.locator("#unstable [data-label=Cause]")).to_have_text(["judge"])
    expect(page.locator("#failing a")).to_have_text(["plan-28"])

    link(page, "app").focus()
    page.keyboard.press("Tab")  # Sign out
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#selected")).to_contain_text("Add the suite")
    page.locator(".strip").last.tap(position={"x": 3, "y": 3})
    expect(page.locator("#selected")).to_contain_text("Add a README")
    link(page.locator("#restarts"), lab.rubric_sha[:8]).click()
    expect(page.locator("#edits pre")).to_have_text(["Helpful?", RUBRIC])
    page.go_back()
    link(page.locator("#unstable"), "plan-9").click()
    expect(page.locator("#after .output")).to_contain_text("For plan-9")


def test_every_page_fits_a_phone_and_follows_its_dark_mode(page, lab):
    page.set_viewport_size({"width": 320, "height": 640})
    page.emulate_media(color_scheme="dark")
    visit(page, lab, "/", "admin")
    job = f"/jobs/{lab.failed}"
    case = f"{job}/case?{urlencode({'case': ODD_ID})}"
    for path in ("/", job, f"{job}?against={lab.main}", f"/jobs/{lab.floor}", case, "/suite?repo=app"):
        assert page.goto(path).ok
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 320, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")


def test_the_html_report_stands_alone(browser, tmp_path):
    page = browser.new_page()
    report = build_report(samples.job(samples.evaluation()), samples.diff(samples.case(text=samples.HOSTILE)))
    file, fetched = tmp_path / "report.html", []
    file.write_text(to_html(report), "utf-8")
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(file.as_uri())
    expect(page.locator(".counts")).to_have_css("display", "grid")
    expect(page.locator(".after")).to_contain_text("<script>alert(1)</script>")
    assert fetched == [file.as_uri()]
