"""Pictures and PDFs, which are billed by the picture or the page and not by the byte."""

import re
from binascii import a2b_base64
from contextlib import suppress

_PICTURE_TOKENS = 50_000  # the most that one picture, or a file that is only linked, is taken to count
_USUAL_SHARE = 32  # most models count this many times fewer
_MOST_TOKENS = 1_050_000  # the longest context
_BYTES_PER_TOKEN = 4
_PICTURE = re.compile(
    rb'"(?:image_url|file_url|file_id)":|"type":"(?:url|item_reference)"|"media_type":"image/'
)
# Only where a part holds it: base64 inside a text is read as text.
_DATA = re.compile(
    rb'"(?:url|image_url|file_data)":"data:[\w/+.-]+;base64,'
    rb'|"media_type":"(?:image/\w+|application/pdf)","data":"'
)
_PAGE = re.compile(rb"/Type\s*/Page\b")


def measure(payload: bytes) -> tuple[int, int]:
    """The most tokens that a request can count, and the length of a text that would count about as many."""
    text, tokens = len(payload), _PICTURE_TOKENS * len(_PICTURE.findall(payload))
    for found in _DATA.finditer(payload) if b"base64" in payload else ():
        end = payload.index(b'"', found.end())
        text -= end - found.end()
        tokens += 0 if b"image/" in found[0] else _document_tokens(payload[found.end() : end])
    tokens = min(tokens, _MOST_TOKENS)
    return text + tokens, text + tokens * _BYTES_PER_TOKEN // _USUAL_SHARE  # no token is shorter than a byte


def _document_tokens(encoded: bytes) -> int:
    """Each page is sent as a picture. Compression can hide the pages, and then the size has to serve."""
    with suppress(ValueError):
        if pages := len(_PAGE.findall(a2b_base64(encoded))):
            return pages * _PICTURE_TOKENS
    return max(len(encoded), _PICTURE_TOKENS)
