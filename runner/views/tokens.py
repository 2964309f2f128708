"""Tokens, and who holds them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from runner.views.base import Name, Request, View

TokenRole = Literal["ci", "viewer", "admin"]


@dataclass(frozen=True, slots=True)
class Principal:
    name: str
    role: TokenRole
    repo: str | None = None  # the only repository that the caller sees

    def sees(self, repo: str | None) -> bool:
        return self.repo is None or self.repo == repo


class TokenRequest(Request):
    name: Name = Field(description="Stands in the audit log for whatever the token decides")
    role: TokenRole
    repo: Name | None = Field(None, description="The only repository that the token sees")


class Token(View):
    id: str
    name: str
    role: TokenRole
    repo: str | None
    created_at: datetime
    revoked_at: datetime | None


class NewToken(Token):
    token: str = Field(description="Shown this once")


class TokenList(View):
    tokens: list[Token]
