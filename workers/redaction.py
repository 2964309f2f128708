"""Cuts secrets out of text before it is stored or logged.

Whatever reads a secret registers it here, once for the whole process, so that no caller has to know
which secrets a text might hold.
"""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import unquote

T = TypeVar("T")

MARK = "[secret]"
# Cutting out a shorter value, or a stand-in for a key, would spoil ordinary text.
_SHORTEST = 6
_MOST_TOKENS = 32
_STAND_INS = {"ollama", "lm-studio", "not-needed", "password", "postgres", "secret"}

_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie|signature"
    r"|(?<![a-z])(pass|pwd?|pat|auth|sig|salt))(?![a-z])",
    re.IGNORECASE,
)
_SETTING_NAME = re.compile(
    r"(_(url|uri|endpoint|host|region|model?|name|type|prefix|limit|version"
    r"|mode|provider|method|scheme|domain|issuer|audience|algorithm|count|budget|ttl|timeout|seconds)"
    r"|(sort|cache|partition|routing|primary|prompt|project)_key)$",
    re.IGNORECASE,
)
_IDENTIFIER_NAME = re.compile(
    r"(?<![a-z])(id|sha|commit|bucket|index|(python)?path|dir|file)$", re.IGNORECASE
)
_KNOWN_KEY = re.compile(r"\b(?:sk[-_]|gh[ps]_|hf_|xox[bp]-|AKIA|ASIA|AIza|eyJ)[\w.-]{12,}")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^\s,]+)@")
_PAIR = re.compile(r"""([\w-]+)(?:"\s*:|\s*=)\s*(?:"([^"]*)"|'([^']*)'|([^\s&;]+))""")
_URL_HOST = re.compile(r"\w+://(?:([^/\s]*)@)?[^/?\s]*")
# What names such as eu-west-1, gpt-4o-mini and /srv/index_20260101 are made of.
_PLAIN_WORD = re.compile(r"\w{0,5}|[^\W\d]{1,19}\d{0,2}|\d{1,10}")
_BETWEEN_WORDS = re.compile(r"[-_.,:;=/@'(){}\[\]]")

# By secret: a part that no encoding changes, which is quick to look for, and all its spellings.
_registered: dict[str, tuple[str, re.Pattern[str]]] = {}
_tokens: dict[str, None] = {}  # oldest first


def register(secret: str) -> None:
    """Cut this out from now on: a key, a password, or a header's value such as `Bearer TOKEN`."""
    global _registered  # replaced and never changed, since other threads may be reading it
    secret = secret.strip()
    token = secret.split(" ")[-1] if secret.count(" ") == 1 else secret
    new = {
        part: (max(re.split(r"[^A-Za-z0-9]", part), key=len), _spellings(part))
        for part in (secret, token, *secret.splitlines())
        if len(part) >= _SHORTEST and part.lower() not in _STAND_INS and part not in _registered
    }
    _registered = dict(sorted((_registered | new).items(), key=lambda item: -len(item[0])))


def register_token(token: str) -> None:
    """Register a secret that is soon replaced. Only the latest are kept, or `redact` would slow down."""
    global _registered
    register(token)
    _tokens[token] = _tokens.pop(token, None)
    if len(_tokens) > _MOST_TOKENS:
        del _tokens[oldest := next(iter(_tokens))]
        _registered = {secret: found for secret, found in _registered.items() if secret != oldest}


def register_variable(name: str, value: str) -> None:
    """Register whatever is or may be secret in a value that could also be a region or an address."""
    for secret in (*_credentials(name, value), *_random_parts(name, value)):
        register(secret)
        register(unquote(secret))


def without_credentials(name: str, value: str) -> str:
    """What stays the same of a variable when its key or password is replaced."""
    for secret in _credentials(name, value):
        value = MARK.join(value.rsplit(secret, 1))
    return value


def without_secrets(text: str) -> str:
    """Another program's words without all that may be a secret, since nobody has registered its secrets."""
    for secret in sorted({*_credentials("", text), *_random_parts("", text)}, key=len, reverse=True):
        text = text.replace(secret, MARK)
    return redact(text)


def redact(value: T) -> T:
    """Text, bytes or JSON data without the registered secrets: plain, percent-encoded or escaped."""
    cut: Any = value
    if isinstance(value, str):
        for unchanging, spellings in _registered.values():
            if unchanging in cut:
                cut = spellings.sub(MARK, cut)
    elif value and _registered:
        if isinstance(value, bytes):
            cut = redact(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        elif isinstance(value, list):
            cut = [redact(item) for item in value]
        elif isinstance(value, dict):
            cut = {redact(key): redact(item) for key, item in value.items()}
    return cut  # type: ignore[no-any-return]


def _credentials(name: str, value: str) -> Iterator[str]:
    """The parts that a name, or their place in a URL, marks as secret."""
    if value and _SECRET_NAME.search(name) and not _SETTING_NAME.search(name):
        yield value
    yield from _URL_PASSWORD.findall(value)
    yield from (user for user in _URL_HOST.findall(value) if ":" not in user and not _is_words(user))
    yield from _KNOWN_KEY.findall(value)
    for key, *spelt in _PAIR.findall(value):
        if _SECRET_NAME.search(key) and any(spelt):
            yield "".join(spelt)


def _random_parts(name: str, value: str) -> Iterable[str]:
    """A secret may have any name, so all that does not read like words is taken for one."""
    if _URL_HOST.match(value):
        parts = re.split(r"[\s/?&=:#]", _URL_HOST.sub(r"\1", value))
    elif _SETTING_NAME.search(name) or _IDENTIFIER_NAME.search(name):
        parts = []
    else:
        # One of a list of keys, or the second half of `user:password`, can also turn up alone.
        parts = re.findall(r'[^\s"]+', value) + re.findall(r'[^\s",;:]+', value)
    return [part for part in parts if not _is_words(part)]


def _is_words(text: str) -> bool:
    return all(map(_PLAIN_WORD.fullmatch, _BETWEEN_WORDS.split(text.rstrip("!?"))))


def _spellings(secret: str) -> re.Pattern[str]:
    return re.compile("".join(map(_character, secret)))


def _character(character: str) -> str:
    """A pattern for it in a URL, JSON, HTML or a Python repr, also where one is nested in another."""
    if character.isascii() and character.isalnum():
        return character
    utf8 = character.encode(errors="surrogateescape")
    utf16 = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    spellings = [
        r"\\{0,7}" + re.escape(character),
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        "".join(rf"\\{{1,4}}u{unit}" for unit in utf16),
        "".join(rf"\\{{1,4}}x{byte:02x}" for byte in utf8),
        re.escape(html.escape(character)),
        *{" ": [r"\+"], "\n": [r"\\{1,4}n"], "\r": [r"\\{1,4}r"], "\t": [r"\\{1,4}t"]}.get(character, []),
    ]
    return f"(?i:{'|'.join(dict.fromkeys(spellings))})"
