"""The ways a call ends without an answer. Retries are over by the time one of these is raised."""

from typing import Any, Literal

from scorers.output import Step
from workers.redaction import redact

Cause = Literal[
    "outage",  # interference that outlasted the retries
    "account",  # bad key, quota gone
    "gone",  # cannot run at all: unknown model, import error, failed setup, every call refused alike
    "budget",
    "stopped",  # the job was cancelled, or the worker is draining
]


class Halt(Exception):
    """No draw or score is stored, and the work stops."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(redact(message))
        self.cause: Cause = cause


class CaseFailed(Exception):
    """This one request cannot be answered: an errored draw, or for a judge an unscored one."""

    def __init__(self, message: str, *, raw: bytes = b"", status: int = 400) -> None:
        super().__init__(redact(message))
        self.raw = redact(raw)
        self.status = status  # the provider's HTTP status, which the gateway hands on
        self.steps: list[Step] = []  # those that an app had taken
        self.conversation: list[dict[str, Any]] = []  # as far as it got
