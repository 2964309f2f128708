"""Turning a page's values into HTML."""

from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from runner.pages.address import PageAddress, url
from runner.reports import html
from runner.views.tokens import Principal

_ERRORS = {
    403: ("You may not do this", "Sign in with a token that may, or ask an admin."),
    404: ("There is nothing here", "Check the address, or find the job in the list."),
    409: ("This cannot be done", ""),
    500: ("Something went wrong", "Try again. If it lasts, tell whoever runs the service."),
    503: ("The service cannot answer now", "Try again in a moment."),
}
_BAD_INPUT = ("This cannot be understood", "Go back, correct it and try again.")


@dataclass(frozen=True, slots=True)
class Page:
    template: str
    values: dict[str, Any]
    status: int = 200

    @classmethod
    def of_error(cls, message: str, status: int) -> "Page":
        title, advice = _ERRORS.get(status, _BAD_INPUT)
        return cls("error.html", {"title": title, "message": message, "advice": advice}, status)


@dataclass(frozen=True, slots=True)
class File:
    """A picture or a PDF from a commit. Nothing in it may run as a part of this site."""

    content: bytes
    media_type: str

    def headers(self) -> dict[str, str]:
        download = {"Content-Disposition": 'attachment; filename="document.pdf"'}
        return {
            **headers(),
            **({} if self.media_type.startswith("image/") else download),
            "Content-Type": self.media_type,
            "Content-Security-Policy": "default-src 'none'; sandbox",
            "Cross-Origin-Resource-Policy": "same-origin",
        }


def render(page: Page, caller: Principal | None = None, here: PageAddress | None = None) -> str:
    return _environment().get_template(page.template).render(page.values, signed_in=caller, here=here)


@cache
def headers() -> dict[str, str]:
    policy = str(_environment().globals["policy"]).replace("img-src", "img-src 'self'")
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
    made.globals.update(url=url, replace=replace, progress_script=Markup(_script()))
    return made
