"""Users' and models' text, made safe to show."""

import re

# Controls but tab and newline, bidi marks and overrides, line separators, and what XML or UTF-8 cannot hold.
_HIDDEN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# GitHub obeys `::name` after leading blanks. It, Azure and TeamCity obey their `##…[` anywhere in a line.
_COMMAND = re.compile(r"^([^\S\n]*)(?=::)|(##(?:vso|teamcity)?)(?=\[)", re.MULTILINE | re.IGNORECASE)
_CODE = re.compile(r"(?<![^ (])`([\w-][\w .=/-]*)`(?!`)", re.ASCII)


def code_spans(text: str) -> list[str]:
    """Prose and `code` in turn. The code is only such as no format needs to escape."""
    return _CODE.split(text)


def visible(text: str) -> str:
    """Spell out the characters that would act instead of showing, as in `\\x1b`."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def plain(text: str) -> str:
    """Text that can neither drive a terminal nor give a CI runner a command. Newlines and tabs stay."""
    return _COMMAND.sub(r"\1\2\\", visible(text))


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def one_line(text: str, length: int) -> str:
    return clip(visible(" ".join(text.split())), length)
