"""What every command and request works with: the settings, the ledger and the repositories."""

import os
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Self

from runner.errors import BadInput, NotFound
from runner.git.repository import Repository
from runner.ledger import builds
from runner.ledger.blobs import digest
from runner.ledger.database import Database
from runner.ledger.migrate import migrate
from runner.settings import RepoSettings, Settings
from runner.views.base import LOCAL_REPO
from workers import redaction
from workers.providers.settings import resolve_providers
from workers.queue import Ticket


class Service:
    def __init__(
        self,
        settings: Settings,
        *,
        folder: Path | None = None,
        local_name: str = LOCAL_REPO,
        ephemeral: bool = False,
    ) -> None:
        """With a `folder`, the repository `local_name` is the checkout around it."""
        self.settings = settings
        self.ephemeral = ephemeral
        self.providers = resolve_providers(settings.providers, os.environ)
        for provider in self.providers.values():
            provider.register_secrets()
        for url in (settings.database_url, settings.redis_url):
            redaction.register_variable("", url or "")
        self.job_ended: list[Callable[[str], None]] = []
        self.work_waiting: list[Callable[[list[Ticket]], None]] = []
        self.local_name = local_name if folder else None
        self._folder = (folder or Path.cwd()).resolve()
        self._local = Repository.local(self._folder) if folder else None
        self.root = self._local.root if self._local else self._folder
        self._scratch = tempfile.TemporaryDirectory(prefix="fairdraw-") if ephemeral else None
        chosen = Path(self._scratch.name) if self._scratch else settings.data_dir
        self.data_dir = (chosen or self.root / ".fairdraw").expanduser().resolve()
        self._mirrors: dict[str, Repository] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "db" in self.__dict__:
            self.db.close()
        if self._scratch:
            self._scratch.cleanup()

    @cached_property
    def db(self) -> Database:
        self._make_data_dir()
        default = self.data_dir / "ledger.db"
        db = Database(default if self.ephemeral else self.settings.database_url or default)
        migrate(db)
        return db

    def repo_settings(self, repo: str) -> RepoSettings:
        configured = self.settings.repos.get(repo)
        if repo == self.local_name:
            own = {key: getattr(configured, key) for key in configured.model_fields_set} if configured else {}
            return RepoSettings.local(**{"url": str(self.root), **own})
        if configured is None:
            raise NotFound(f"there is no repository {repo!r} in the service settings")
        return configured

    def note_environment(self, repo: str) -> None:
        """In a process that runs code: record which values of `pass_env` that code gets."""
        settings = self.repo_settings(repo)
        if settings.run_code:
            builds.note_environment(self.db, repo, settings.environment())

    def repository(self, repo: str) -> Repository | None:
        """None for a local folder outside git."""
        settings = self.repo_settings(repo)
        if repo == self.local_name:
            return self._local
        # No lock around this: a new mirror can wait for another process's fetch, and that may hang.
        if repo not in self._mirrors:
            self._make_data_dir()
            folder = self.data_dir / "mirrors" / digest(repo.encode())
            self._mirrors.setdefault(repo, Repository.mirror(settings.url, folder, settings.branch))
        return self._mirrors[repo]

    def suite_path(self, path: str | Path) -> str:
        """A path as typed in the working folder, from the repository's root."""
        full = Path(os.path.normpath(self._folder / path))
        if not full.is_relative_to(self.root):
            full = full.resolve()
        if not full.is_relative_to(self.root):
            raise BadInput(f"{path} is outside {self.root}; run fairdraw from the suite's own project")
        return full.relative_to(self.root).as_posix()

    def announce_end(self, job: str) -> None:
        for listener in list(self.job_ended):
            listener(job)

    def announce_work(self, tickets: list[Ticket]) -> None:
        for listener in list(self.work_waiting):
            listener(tickets)

    def _make_data_dir(self) -> None:
        try:
            if not self.data_dir.is_dir():
                self.data_dir.mkdir(parents=True, exist_ok=True)
                (self.data_dir / ".gitignore").write_text("*\n")
        except OSError as error:
            raise BadInput(f"cannot create the data folder {self.data_dir}: {error.strerror}") from None
