"""One text can be spelt in many ways in Unicode. These functions make the spellings equal."""

import re
import unicodedata
from functools import lru_cache
from typing import Any

# Normalising a long run of combining marks takes quadratic time, so it is done in pieces.
PIECE = re.compile(r".{1,500}\S{0,500}\W{0,30}", re.DOTALL)
NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
SUPERSCRIPT = re.compile(r"[\u207a\u207b]?[\u2070\xb9\xb2\xb3\u2074-\u2079]+")
ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|[bfnrt])")
LOOKALIKES = {
    "-": "\u2010\u2011\u2012\u2013\u2212\ufe63",
    "'": "\u2018\u2019\u02bc",
    '"': "\u201c\u201d\u201e\xab\xbb",
    "/": "\u2044\u2215",
    ".": "\u066b",
    ",": "\u066c",
    "": "\ufe0e\ufe0f",
}
TO_ASCII = str.maketrans({each: usual for usual, others in LOOKALIKES.items() for each in others})


def composed(value: Any) -> Any:
    """Text or JSON data in NFC, where an accented letter has one spelling and still looks the same."""
    if isinstance(value, str):
        if value.isascii() or unicodedata.is_normalized("NFC", value):
            return value
        return "".join(unicodedata.normalize("NFC", piece) for piece in PIECE.findall(value))
    if isinstance(value, dict):
        return {composed(key): composed(item) for key, item in value.items()}
    return list(map(composed, value)) if isinstance(value, list) else value


def unescaped(text: str) -> str:
    """With the characters that JSON's escapes stand for, and a space for each control character."""
    return ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)


def plain(text: str) -> str:
    """Text without typography: ASCII digits, spaces, hyphens and quotes, and nothing invisible."""
    if text.isascii():
        return text
    text = SUPERSCRIPT.sub(r"^\g<0>", text)
    return NOT_ASCII.sub(lambda run: "".join(map(_plain_character, run[0])), text)


@lru_cache(maxsize=16384)
def _plain_character(character: str) -> str:
    kind = unicodedata.category(character)
    if kind == "Cf":
        return ""
    if kind == "Nd":
        return str(unicodedata.digit(character))
    usual = unicodedata.normalize("NFKC", character).translate(TO_ASCII)
    # One and a half must not become 11/2.
    return f" {usual}" if kind == "No" and "/" in usual else usual
