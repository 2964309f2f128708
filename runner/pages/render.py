"""Turning a page's values into HTML."""

from dataclasses import dataclass
from functools import cache
from http import HTTPStatus
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment
from markupsafe import Markup

from runner.errors import FairdrawError
from runner.reports import html
from runner.views.tokens import Principal


@dataclass(frozen=True, slots=True)
class Page:
    template: str
    values: dict[str, Any]
    status: int = 200

    @classmethod
    def of_error(cls, error: FairdrawError) -> "Page":
        title = HTTPStatus(error.status).phrase.capitalize()
        return cls("error.html", {"title": title, "message": str(error)}, error.status)


def render(page: Page, caller: Principal | None = None) -> str:
    return _environment().get_template(page.template).render(page.values, caller=caller)


def url(path: str, **query: str | int | None) -> str:
    """Case ids and suite paths go in the query, where a browser leaves `/` and `..` alone."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="replace")
    return f"{path}?{given}" if given else path


@cache
def headers() -> dict[str, str]:
    policy = _environment().globals["policy"]
    script = f"script-src {html.source_hash(_script())}; connect-src 'self'"
    return {
        "Content-Security-Policy": f"{policy}; {script}; form-action 'self'; frame-ancestors 'none'",
        "Cache-Control": "no-store",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
    }


@cache
def _script() -> str:
    return files("runner.pages").joinpath("templates/progress.js").read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    made = html.environment("runner.reports", "runner.pages")
    made.globals.update(url=url, progress_script=Markup(_script()))
    return made
