"""The repository's own code: a Python function, or a command in any language."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from pydantic import Field

from workers.targets.base import AppSpec, Code, Render, Request, Target, TargetContext


class CodeSpec(AppSpec):
    runs_code = True

    setup: str | None = Field(None, min_length=1, description="A shell command that installs dependencies.")
    lock_files: list[str] = Field([], description="Globs of what `setup` reads, beyond the usual lock files.")

    def request(self, render: Render, fields: Mapping[str, Any]) -> Request:
        request = {self.kind: getattr(self, self.kind), "input": dict(fields)}
        if self.setup:
            request["setup"] = self.setup
        return request

    def open(self, context: TargetContext) -> AbstractAsyncContextManager[Target]:
        from workers.targets.children.pool import open_pool  # its web server is slow to import

        return open_pool(self.code(), context)

    def code(self) -> Code:
        return Code(getattr(self, self.kind), self.setup, self.timeout, self.lock_files, self.concurrency)


class PythonSpec(CodeSpec):
    kind = "python"

    python: str = Field(pattern=r"^[\w./-]+:[\w.]+$", description="module:function, or file.py:function")
    fork: bool = Field(True, description="Import it once, and fork its processes from there where safe.")

    def code(self) -> Code:
        return super().code()._replace(fork=self.fork)


class CommandSpec(CodeSpec):
    kind = "command"

    command: list[str] = Field(min_length=1, description="A program and its arguments.")
