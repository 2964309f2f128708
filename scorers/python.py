"""The user's own function as a scorer."""

from collections.abc import Mapping
from dataclasses import fields as dataclass_fields
from typing import Any, ClassVar, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from scorers.base import Calls, Scorer, UserFunction
from scorers.files import named_in, with_urls
from scorers.options import as_text
from scorers.output import Output, Score


class PythonScorer(Scorer):
    """`function(output, case)` returns a bool, a number from 0 to 1, or `{score, reason}`."""

    version: ClassVar[int] = 2
    calls_out: ClassVar[bool] = True
    reads_steps: ClassVar[bool] = True
    internal: ClassVar[tuple[str, ...]] = ("snapshot", "case")

    type: Literal["python"]
    function: str = Field(pattern=r"^[\w.]+:[\w.]+$", description="module:function")
    sources: list[str] | None = Field(default=None, min_length=1, description="The files that it needs.")
    setup: str | None = Field(default=None, description="A command that installs its dependencies.")
    timeout: float = Field(default=60.0, gt=0, description="Seconds for one call.")
    snapshot: SkipJsonSchema[str | None] = None
    case: SkipJsonSchema[dict[str, Any] | None] = None

    def from_case(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {"case": dict(fields)}

    async def score_async(self, output: Output, calls: Calls) -> Score:
        given = {field.name: getattr(output, field.name) for field in dataclass_fields(output)}
        function = UserFunction(self.function, self.snapshot, self.setup, self.timeout)
        names = named_in(self.case)
        case = with_urls(self.case, await calls.files(names)) if names else self.case
        returned = await calls.run_function(function, [given, case])
        grade = returned if isinstance(returned, dict) and "score" in returned else {"score": returned}
        reason = grade.get("reason")
        return Score(grade["score"], None if reason is None else as_text(reason))
