"""Service settings: a TOML file, with overrides from the environment."""

import os
import re
import tomllib
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any

from cronsim import CronSim, CronSimError
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from runner.errors import BadInput
from runner.views.base import DEFAULT_SUITE, LOCAL_REPO, Repeats
from workers.providers.settings import ProviderSettings
from workers.targets.settings import Access

PREFIX = "FAIRDRAW_"
FLOOR_REPEATS = 5


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)


class FloorSchedule(_Table):
    cron: str
    repeats: Repeats = Field(FLOOR_REPEATS, ge=2)
    suites: list[str] = [DEFAULT_SUITE]

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        try:
            CronSim(cron, datetime.now(UTC))
        except CronSimError as error:
            raise ValueError(f"not a cron schedule: {error}") from None
        return cron


class Webhook(_Table):
    url: str = Field(pattern=r"^https?://", repr=False)
    secret_env: str


class GitHub(_Table):
    api_url: str = "https://api.github.com"
    token_env: str = "GITHUB_TOKEN"


class RepoSettings(Access):
    url: str = Field(repr=False)
    branch: str = "main"
    job_budget_usd: float | None = Field(None, ge=0, le=1e9)
    daily_budget_usd: float | None = Field(None, ge=0, le=1e9)
    noise_floor: FloorSchedule | None = None
    webhook: Webhook | None = None
    github: str | None = None  # OWNER/NAME, for the flip rate


class Settings(_Table):
    data_dir: Path | None = None
    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False, pattern=r"^(rediss?|unix)://")
    public_url: str | None = None
    worker_concurrency: int = Field(1024, ge=1)
    lease_seconds: float = Field(8, ge=0.5)
    outage_seconds: float = Field(65, ge=1, le=3600)
    max_queued_jobs: int = Field(1000, ge=1)
    retention_days: float | None = Field(None, ge=0)
    webhook: Webhook | None = None
    github: GitHub = GitHub.model_construct()
    providers: dict[str, ProviderSettings] = {}
    repos: dict[str, RepoSettings] = {}

    @field_validator("repos", mode="before")
    @classmethod
    def _local_needs_no_url(cls, repos: Any) -> Any:
        if isinstance(repos, dict) and isinstance(local := repos.get(LOCAL_REPO), dict):
            return repos | {LOCAL_REPO: {"url": ".", **local}}
        return repos

    @field_validator("redis_url")
    @classmethod
    def _check_host_name(cls, url: str | None) -> str | None:
        """By itself redis-py 5 takes a valid certificate of any host."""
        if url and url.startswith("rediss:") and not re.search("ssl_check_hostname=|ssl_cert_reqs=none", url):
            return f"{url}{'&' if '?' in url else '?'}ssl_check_hostname=true"
        return url


def load_settings(path: Path | None = None, environ: Mapping[str, str] = os.environ) -> Settings:
    """`FAIRDRAW_DATA_DIR` overrides `data_dir`; `FAIRDRAW_REPOS__APP__URL` overrides `repos.app.url`."""
    named = path or environ.get(f"{PREFIX}CONFIG")
    values = _read(Path(named)) if named else {}
    for variable, value in environ.items():
        keys = variable.removeprefix(PREFIX).lower().split("__")
        if variable.startswith(PREFIX) and keys[0] in Settings.model_fields and value:
            _override(values, keys, value)
    try:
        settings = Settings.model_validate(values)
    except ValidationError as error:
        # Not str(error): it quotes the values, and these hold passwords.
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise BadInput(f"{named or 'settings'}: {problems}") from None
    database = (settings.database_url or "").partition(":///")
    private = [named, settings.data_dir, database[0].startswith("sqlite") and database[2]]
    try:
        for repo, private_path in product(settings.repos.values(), private):
            if private_path:
                repo.check_hidden(Path(private_path))
    except ValueError as error:
        raise BadInput(str(error)) from None
    return settings


def _read(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"cannot read the settings file {path}: {error.strerror}") from None
    except ValueError as error:
        raise BadInput(f"{path} is not UTF-8 TOML: {error}") from None
    if isinstance(values.get("data_dir"), str):
        # From the file, not the working folder: every process that reads it must find one ledger.
        values["data_dir"] = path.resolve().parent / Path(values["data_dir"]).expanduser()
    return values


def _override(table: dict[str, Any], keys: list[str], value: str) -> None:
    key = next((name for name in table if name.lower().replace("-", "_") == keys[0]), keys[0])
    if len(keys) == 1:
        table[key] = value
    else:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        _override(table[key], keys[1:], value)
