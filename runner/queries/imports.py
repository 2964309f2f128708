"""For `check`: whether the suite's Python functions can be imported."""

import asyncio
import posixpath
from dataclasses import replace

from runner.errors import BadInput
from runner.plan.planner import Planner
from scorers.python import PythonScorer
from workers.errors import Halt
from workers.targets.base import Code, CodeContext
from workers.targets.code import PythonSpec


def check_imports(planner: Planner) -> list[str]:
    """Locally it imports them, and raises `BadInput`. A server runs no code, so it only gives notes."""
    own, service, versions = planner.own, planner.service, planner.renderer.versions
    scorers = [*own.scorers, *(scorer for case in own.cases for scorer in case.scorers)]
    functions = {
        (each.function, each.snapshot): Code(each.function, each.setup, each.timeout)
        for each in scorers
        if isinstance(each, PythonScorer)
    }
    if isinstance(own.target, PythonSpec):
        functions[own.target.python, own.snapshot] = own.target.code()
    if not functions or planner.revision.repo != service.local_name:
        return [
            f"The module of {name} is not in `sources`. Unless it is installed, a run will stop."
            for name, snapshot in functions
            if not _holds(versions.paths(snapshot or ""), name)
        ]
    from workers.targets.children.pool import try_import  # aiohttp is slow to import

    context = CodeContext(
        access=planner.settings,
        snapshot=None,
        folder=own.folder or "",
        files=versions.files,
        data_dir=service.data_dir,
        repo=planner.revision.repo,
    )
    try:
        notes = {
            asyncio.run(try_import(code, replace(context, snapshot=snapshot)))
            for (_, snapshot), code in functions.items()
        }
    except Halt as halt:
        raise BadInput(str(halt)) from None
    return sorted(notes - {""})


def _holds(paths: list[str], function: str) -> bool:
    module = posixpath.normpath(function.partition(":")[0]).removesuffix(".py").replace(".", "/").lstrip("/")
    return any(f"/{path}".endswith((f"/{module}.py", f"/{module}/__init__.py")) for path in paths)
