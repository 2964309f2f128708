"""A file of outputs with people's labels, for calibrating a judge."""

from pathlib import Path

from runner.cli.client import Json
from runner.errors import BadInput
from runner.git.trees import WorkingTree
from runner.suites.load import load_cases
from runner.suites.suite import Case

_GOOD = ("yes", "true", "1", "pass")
_BAD = ("no", "false", "0", "fail")


def labelled_outputs(file: Path, output: str, label: str) -> list[Json]:
    file = file.resolve()
    return [_row(case, output, label) for case in load_cases(WorkingTree(file.parent), file.name)]


def _row(case: Case, output: str, label: str) -> Json:
    fields = case.fields
    for option, column in (("--output", output), ("--label", label)):
        if fields.get(column) is None:
            raise BadInput(f"{case.where}: no {column!r} here; {option} names one of {', '.join(fields)}")
    word = str(fields[label]).strip().lower().removesuffix(".0")
    if word not in (*_GOOD, *_BAD):
        pairs = ", ".join(map("/".join, zip(_GOOD, _BAD, strict=True)))
        raise BadInput(f"{case.where}: the label {fields[label]!r} is not one of {pairs}")
    # The judge must not see the label.
    rest = {name: value for name, value in fields.items() if name != label}
    return {"output": str(fields[output]), "label": word in _GOOD, "fields": rest}
