"""What a repository's targets may do. It comes from the service settings, never from a suite."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from yarl import URL

from workers import redaction
from workers.targets import confine

_CONFIG = ConfigDict(frozen=True, extra="forbid", defer_build=True)
SHA = "{{ sha }}"
SHA_SPELLINGS = re.compile(r"\{\{\s*sha\s*\}\}")
CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# Of a runtime's folder, such as a virtualenv. Not all of it, since settings may lie there too.
_RUNTIME_PARTS = ("bin", "lib", "lib64", "libexec", "include", "ssl", "pyvenv.cfg")


class Address(BaseModel):
    """An address that HTTP targets may reach, with all that lies under its path."""

    model_config = _CONFIG

    url: str = Field(pattern=r"^https?://[^/?#@]+(/[^?#]*)?$")
    headers_env: dict[str, str] = {}  # header -> the worker's variable that holds its value
    external: bool = False  # not deployed from this repository, so it has no commit to show

    def covers(self, url: URL, sha: str) -> bool:
        allowed = URL(SHA_SPELLINGS.sub(sha, self.url))
        if (url.scheme, url.raw_host, url.port) != (allowed.scheme, allowed.raw_host, allowed.port):
            return False
        prefix = allowed.raw_path.rstrip("/")
        # A server may decode %2F, or drop what follows a semicolon, before it resolves the dots.
        steps = (step.partition(";")[0] for step in url.path.replace("\\", "/").split("/"))
        return f"{url.raw_path}/".startswith(f"{prefix}/") and not (prefix and ".." in steps)

    def secret_headers(self) -> dict[str, str]:
        headers = {}
        for name, variable in self.headers_env.items():
            value = os.environ.get(variable, "").strip()
            if not value or not value.isprintable():
                raise ValueError(f"the header {name} needs {variable} set to one line of text on the worker")
            redaction.register(value)
            headers[name.lower()] = value
        return headers


class Access(BaseModel):
    model_config = _CONFIG

    run_code: bool = False
    http: list[Address] = []
    pass_env: list[str] = []
    run_as: str | None = None
    sandbox: Literal["landlock", "none"] | list[str] = "landlock"
    sandbox_read: list[str] = []  # further paths that code may read under Landlock
    gateway: dict[Literal["openai", "anthropic"], str] = {}  # the provider behind each address
    own_machine: bool = False  # any address is allowed, and code uses the user's Python and home

    @classmethod
    def local(cls, **keys: Any) -> Self:
        """For a developer who runs their own repository. `keys` sets any other field."""
        return cls(**{"run_code": True, "own_machine": True, "sandbox": "none", **keys})

    def admit(self, template: str, sha: str) -> tuple[URL, Address | None]:
        """The address as it will be sent, and the closest entry that allows it. Raises `ValueError`."""
        url = URL(SHA_SPELLINGS.sub(sha, template))
        entries = [entry for entry in self.http if entry.covers(url, sha)]
        if not entries and not self.own_machine:
            raise ValueError(
                f"the address {template} is not allowed: add it to `http` for the repository in the "
                "service settings"
            )
        return url, max(entries, key=lambda entry: len(entry.url), default=None)

    def environment(self) -> int:
        """Stands for this process's values of `pass_env`. A new key or password leaves it as it is."""
        names = sorted(os.environ.keys() & self.pass_env)
        values = [(name, redaction.without_credentials(name, os.environ[name])) for name in names]
        return int.from_bytes(hashlib.sha256(ascii(values).encode()).digest()[:6])

    @property
    def uses_landlock(self) -> bool:
        return self.run_code and self.sandbox in ("landlock", [])

    def readable(self, *runtimes: str) -> list[str]:
        """What Landlock lets code read beyond the system's files: the worker's runtimes, and these."""
        lists = ("PATH", "LD_LIBRARY_PATH", *CERTIFICATES)
        named = [path for name in lists for path in os.environ.get(name, "").split(os.pathsep)]
        prefixes = [*map(Path, runtimes), *(Path(path).parent for path in named if Path(path).name == "bin")]
        parts = [str(prefix / part) for prefix in prefixes for part in _RUNTIME_PARTS]
        return list(dict.fromkeys(filter(os.path.isabs, [*named, *parts, *self.sandbox_read])))

    def check_hidden(self, private: Path) -> None:
        """Raise `ValueError` if the sandbox would leave this file or folder open to code."""
        for path in [*confine.system_paths(), *self.readable()] if self.uses_landlock else ():
            if private.resolve().is_relative_to(os.path.realpath(path)):
                raise ValueError(f"a commit's code could read {private}; move it out of {path}")

    def check_code(self) -> None:
        if not self.run_code:
            raise ValueError(
                "this suite runs the repository's code, which needs `run_code = true` "
                "for the repository in the service settings"
            )
