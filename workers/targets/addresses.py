"""Which addresses an HTTP target may reach, and the secret headers that go with each."""

import os

from yarl import URL

from workers import redaction
from workers.targets.http import with_sha
from workers.targets.settings import Access, Address


def admit(access: Access, template: str, sha: str) -> tuple[URL, Address | None]:
    """The address as it will be sent, and the closest entry that allows it. Raises `ValueError`."""
    url = URL(with_sha(template, sha))
    entries = [entry for entry in access.http if _covers(URL(with_sha(entry.url, sha)), url)]
    if not entries and not access.own_machine:
        raise ValueError(
            f"the address {template} is not allowed: add it to `http` for the repository in the "
            "service settings"
        )
    return url, max(entries, key=lambda entry: len(entry.url), default=None)


def _covers(allowed: URL, url: URL) -> bool:
    if (url.scheme, url.raw_host, url.port) != (allowed.scheme, allowed.raw_host, allowed.port):
        return False
    prefix = allowed.raw_path.rstrip("/")
    # A server may decode %2F, or drop what follows a semicolon, before it resolves the dots.
    steps = (step.partition(";")[0] for step in url.path.replace("\\", "/").split("/"))
    return f"{url.raw_path}/".startswith(f"{prefix}/") and not (prefix and ".." in steps)


def secret_headers(entry: Address | None) -> dict[str, str]:
    headers = {}
    for name, variable in entry.headers_env.items() if entry else ():
        value = os.environ.get(variable, "").strip()
        if not value or not value.isprintable():
            raise ValueError(f"the header {name} needs {variable} set to one line of text on the worker")
        redaction.register(value)
        headers[name.lower()] = value
    return headers
