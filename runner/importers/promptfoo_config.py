"""A promptfoo configuration being imported: its files, its providers, and what is left behind."""

import glob
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from runner.errors import BadInput
from runner.suites.documents import as_data, as_typed, read_document

FILE = "file://"
_CODE = (".js", ".cjs", ".mjs", ".ts", ".py", ".rb", ".go", ".sh")
_SAME_NAME = ("openai", "anthropic", "azure", "openrouter", "deepseek", "groq", "mistral", "xai", "ollama")
_PROVIDERS = {name: name for name in _SAME_NAME} | {
    "azureopenai": "azure",
    "google": "gemini",
    "togetherai": "together",
}
_API_KINDS = ("chat", "messages", "responses", "completion", "embedding", "embeddings")
_AGENTS = ("claude-agent-sdk", "claude-code", "codex", "codex-sdk", "codex-app-server", "codex-security")
_COLON_IN_NAMES = ("ollama", "openrouter", "togetherai")
_PARAMS = """temperature top_p top_k max_tokens max_completion_tokens stop seed frequency_penalty
    presence_penalty reasoning_effort response_format tool_choice thinking""".split()  # noqa: SIM905


class NotCarried(Exception):
    """One part has no equivalent. The rest of the import goes on."""


class Config:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._left: dict[str, list[str]] = {}

    def leave(self, where: str, what: str) -> None:
        self._left.setdefault(what, []).append(where)

    def leave_others(self, where: str, values: Mapping[str, Any], known: Collection[str]) -> None:
        for key, value in values.items():
            if key not in known and value not in (None, "", [], {}):
                self.leave(where, f"{key!r} has no equivalent")  # Not its value, which may be a key.

    def not_carried(self) -> list[str]:
        lines = []
        for what, places in self._left.items():
            first, *others = dict.fromkeys(places)
            more = f" and {len(others) - 4} more" if len(others) > 4 else ""
            lines.append(f"{'; '.join([first, *others[:4]])}{more}: {what}")
        return lines

    def files(self, reference: str) -> list[Path]:
        name = reference.removeprefix(FILE)
        if "://" in name:
            raise NotCarried("only local files can be imported")
        if name.partition(":")[0].endswith(_CODE):
            raise NotCarried(f"{name!r} is code; rewrite it as a Python target or scorer")
        folder = self.path.parent
        found = [name] if (folder / name).is_file() else glob.glob(name, root_dir=folder, recursive=True)  # noqa: PTH207
        if not found:
            raise NotCarried(f"no file matches {name!r}")
        return sorted(folder / each for each in found)

    def followed(self, value: Any) -> Any:
        """The value, or the content of the one file that it names."""
        if not (isinstance(value, str) and value.startswith(FILE)):
            return value
        first, *others = self.files(value)
        if others:
            raise NotCarried(f"{value!r} matches several files")
        try:
            return read_file(first)
        except BadInput as error:
            raise NotCarried(str(error).rstrip(".")) from None

    def target(self, provider: Any, where: str) -> dict[str, Any]:
        """A model target without its prompt."""
        provider = self.followed(provider)
        if isinstance(provider, dict) and "id" not in provider and len(provider) == 1:
            [(name, options)] = provider.items()
            provider = {**mapping(options), "id": name}
        options = provider if isinstance(provider, dict) else {"id": provider}
        target: dict[str, Any] = {"model": _model(str(options.get("id")))}
        settings = as_data(mapping(options.get("config")))
        self.leave_others(where, options, ("id", "label", "config"))
        self.leave_others(f"{where}.config", settings, (*_PARAMS, "tools"))
        if params := {key: as_data(self.followed(settings[key])) for key in _PARAMS if key in settings}:
            target["params"] = params
        if "tools" in settings:
            target["tools"] = as_data(self.followed(settings["tools"]))
        return target


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}.") from None


def read_file(path: Path) -> Any:
    return read_document(read_bytes(path), str(path))


def mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise NotCarried(f"expected a mapping, not {as_typed(value)!r:.40}")
    return value or {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _model(provider_id: str) -> str:
    vendor, _, model = provider_id.partition(":")
    kind, _, rest = model.partition(":")
    if vendor not in _PROVIDERS:
        raise NotCarried(f"the {vendor[:40]!r} provider has no equivalent; write the target by hand")
    if kind in _API_KINDS:
        model = rest
    elif kind in _AGENTS or (rest and kind != "ft" and vendor not in _COLON_IN_NAMES):  # ft: fine-tuned
        raise NotCarried(f"the '{vendor}:{kind[:40]}' provider has no equivalent; write the target by hand")
    if not model:
        raise NotCarried(f"the {vendor!r} provider names no model; write the target by hand")
    return f"{_PROVIDERS[vendor]}/{model}"
