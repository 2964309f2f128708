"""The reasoning that some models write between tags, beside their answer."""

import re

CLOSING = {
    **{f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "reasoning", "seed:think")},
    "[think]": "[/think]",
    "\u25c1think\u25b7": "\u25c1/think\u25b7",
    "<|begin_of_thought|>": "<|end_of_thought|>",
}
# In any letter case. A plain first character lets a search skip other text quickly.
TAG = re.compile(
    "|".join(f"{re.escape(tag[0])}(?i:{re.escape(tag[1:])})" for tag in [*CLOSING, *CLOSING.values()]),
    re.ASCII,
)
CODE_OR_TAG = re.compile(rf"```.*?```|`[^`\n]{{1,200}}`|(?P<tag>{TAG.pattern})", re.DOTALL | re.ASCII)
# What stands before and after a tag that a sentence speaks of, with a NUL in the tag's place.
SPOKEN_OF = re.compile(r"""["'\u201c\u2018(]\0|[\w,] \0(?:[ .,;:)]|\Z)""")


def end_of_thinking(text: str, opening: re.Match[str]) -> int | None:
    """Where the block that this tag opens ends, unless it is cut off."""
    closing = re.escape(CLOSING[opening[0].lower()])
    found = re.compile(rf"(?i){closing}(?!(?<=`{closing})`)").search(text, opening.end())
    return found.end() if found else None


def without_thinking(text: str) -> str:
    """The text itself if it has no thinking. Tags that are quoted, or in code, belong to the answer."""
    if not (("<" in text or "[" in text or "\u25c1" in text) and TAG.search(text)):
        return text
    kept: list[str] = []
    start = position = 0
    opened = False
    while found := CODE_OR_TAG.search(text, position):
        position = found.end()
        if not found["tag"]:
            continue
        before, after = text[max(start, found.start() - 2) : found.start()], text[position : position + 1]
        opens = found["tag"].lower() in CLOSING
        if not SPOKEN_OF.search(f"{before}\0{after}"):
            if opens:
                end = end_of_thinking(text, found)
                # Within a line, a tag that is never closed is more likely a word than cut-off thinking.
                if end is None and before.strip(" ") and not before.endswith("\n"):
                    break
                kept.append(text[start : found.start()])
                start = position = end or len(text)
            elif not opened:  # some chat templates open the block in the prompt
                start = position
        opened = opened or opens
    return "".join([*kept, text[start:]]).strip() if start else text
