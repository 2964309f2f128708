"""The images and PDFs that cases name as `{file: path}`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from runner.errors import BadInput
from runner.git import paths
from runner.git.trees import LFS_POINTER, MAX_FILE_BYTES, Tree
from runner.ledger.blobs import digest
from runner.suites.suite import Case
from scorers.files import PREFIX

MAX_BYTES = 20 << 20
# With the kinds that no provider takes, so that they are refused and not sent as a path.
_ENDING = re.compile(r"\.(png|jpe?g|gif|webp|pdf|svg|bmp|tiff?|hei[cf]|avif)$", re.IGNORECASE)
_IN_CELL = re.compile(r"""\{\s*(?P<quote>"?)file(?P=quote)\s*:(?P<path>[^\n]{1,1000})\}""")
_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)"
    rb"|(?P<pdf>.{0,1019}?%PDF-)",
    re.DOTALL,
)


class _Mention(NamedTuple):
    where: str
    holder: Any  # the fields, or a list among them
    key: str | int


def attach_files(tree: Tree, folder: str, cases: Iterable[Case]) -> dict[str, str]:
    """Put a name for each file's content in the place of its mention. Returns each path's name."""
    mentions: dict[str, list[_Mention]] = {}
    for case in cases:
        for mention in _places(case) if b"file" in orjson.dumps(case.fields) else ():
            try:
                if path := _path(tree, folder, mention.holder[mention.key]):
                    mentions.setdefault(path, []).append(mention)
            except BadInput as error:
                raise BadInput(f"{case.where}: {error}") from None
    names, size = {}, 0
    for path, data in zip(mentions, tree.read_all(list(mentions)) if mentions else (), strict=True):
        where, size = mentions[path][0].where, size + len(data)
        if size > MAX_FILE_BYTES:
            raise BadInput(f"{where}: the cases' files add up to more than {MAX_FILE_BYTES >> 20} MB.")
        names[path] = f"{PREFIX}{digest(data)}.{_kind(data, f'{where}: {path}')}"
        for mention in mentions[path]:
            mention.holder[mention.key] = names[path]
    return names


def _places(case: Case) -> Iterator[_Mention]:
    """Not deeper, where `file` is more likely an argument of an expected tool call."""
    for name, value in case.fields.items():
        if isinstance(value, list):
            yield from (_Mention(case.where, value, at) for at in range(len(value)))
        else:
            yield _Mention(case.where, case.fields, name)


def _path(tree: Tree, folder: str, value: Any) -> str | None:
    cell = _IN_CELL.fullmatch(value.strip()) if isinstance(value, str) else None
    if cell:
        value = {"file": cell["path"].strip(" \"'“”")}
    match value:
        case {"file": str(given), **rest} if not rest and _ENDING.search(given):
            path = paths.join(folder, given)
        case _:
            return None
    if tree.exists(path):
        return path
    if cell and cell["quote"]:  # JSON text, such as an expected answer
        return None
    there = f" in commit {tree.sha[:12]}" if tree.sha else ""
    raise BadInput(f"there is no file {path!r}{there}. A case's paths start at the suite's folder.")


def _kind(data: bytes, where: str) -> str:
    """By its content, since providers refuse a JPEG that is called a PNG."""
    if data.startswith(LFS_POINTER):
        raise BadInput(f"{where} is in Git LFS, whose files are not fetched. Commit it as an ordinary file.")
    if len(data) > MAX_BYTES:
        raise BadInput(
            f"{where} is larger than the limit of {MAX_BYTES >> 20} MB. Scale it down or split it."
        )
    if not (found := _SIGNATURE.match(data)):
        raise BadInput(f"{where} is not a PNG, JPEG, GIF, WebP or PDF file. Save it as one of these.")
    return str(found.lastgroup)
