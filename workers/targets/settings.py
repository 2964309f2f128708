"""What a repository's targets may do. It comes from the service settings, never from a suite."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

_CONFIG = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Address(BaseModel):
    """An address that HTTP targets may reach, with all that lies under its path."""

    model_config = _CONFIG

    url: str = Field(pattern=r"^https?://[^/?#@]+(/[^?#]*)?$")
    headers_env: dict[str, str] = {}  # header -> the worker's variable that holds its value
    external: bool = False  # not deployed from this repository, so it has no commit to show


class Access(BaseModel):
    model_config = _CONFIG

    run_code: bool = False
    http: list[Address] = []
    pass_env: list[str] = []
    run_as: str | None = None
    sandbox: Literal["landlock"] | list[str] = []
    gateway: dict[Literal["openai", "anthropic"], str] = {}  # the provider behind each address
    own_machine: bool = False  # any address is allowed, and code uses the user's Python and home

    @classmethod
    def local(cls, **keys: Any) -> Self:
        """For a developer who runs their own repository. `keys` sets any other field."""
        return cls(**{"run_code": True, "own_machine": True, **keys})

    def check_code(self) -> None:
        if not self.run_code:
            raise ValueError(
                "this suite runs the repository's code, which needs `run_code = true` "
                "for the repository in the service settings"
            )
