"""Scorers of outputs that are JSON."""

from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Literal, NoReturn

import orjson
from pydantic import Field

from scorers.base import Scorer
from scorers.extract import MAX_DEPTH, NOT_JSON, deeper_than, parsed, same
from scorers.options import Template, data
from scorers.output import PASS, Output, Score, brief, fail

UNREADABLE = fail(f"not JSON, or nested deeper than {MAX_DEPTH}")
# To say why a value fails, the library copies it for each alternative of the schema, level by level.
MAX_EXPLAINED_LENGTH = 10_000
MAX_EXPLAINED_DEPTH = 3


class JsonEquals(Scorer):
    """The output is this JSON value, in any layout and order of keys."""

    version: ClassVar[int] = 2

    type: Literal["json_equals"]
    value: Annotated[Any, Template(data)]

    def score(self, output: Output) -> Score:
        document = parsed(output.text, self.verbatim)
        if document is NOT_JSON:
            return UNREADABLE
        if same(self.value, document):
            return PASS
        return fail(f"expected {brief(self.value)}, got {brief(document)}")


def _refuse(uri: str) -> NoReturn:
    raise ValueError("a $ref can only point inside the schema")


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> Any:
    import jsonschema_rs  # only suites that use it wait

    linear = jsonschema_rs.RegexOptions()
    try:
        return jsonschema_rs.validator_for(
            orjson.loads(schema), retriever=_refuse, pattern_options=linear, validate_formats=True
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(f"is not a usable JSON Schema: {str(error).splitlines()[0]}") from None


def _schema(value: Any) -> Any:
    schema = data(value)
    if not isinstance(schema, dict):
        raise ValueError(f"must be a JSON Schema object, not {brief(schema)}")
    _validator(orjson.dumps(schema))
    return schema


class JsonSchema(Scorer):
    """The output is JSON that fits the schema."""

    version: ClassVar[int] = 2

    type: Literal["json_schema"]
    value: Annotated[Any, Template(_schema)] = Field(
        default={}, description="The schema. Without one, any JSON passes."
    )

    @cached_property
    def _compiled(self) -> Any:
        return _validator(orjson.dumps(self.value))

    def score(self, output: Output) -> Score:
        document = parsed(output.text, self.verbatim)
        if document is NOT_JSON:
            return UNREADABLE
        if self._compiled.is_valid(document):
            return PASS
        if len(output.text) > MAX_EXPLAINED_LENGTH or deeper_than(MAX_EXPLAINED_DEPTH, document):
            return fail("does not fit the schema")
        error = next(self._compiled.iter_errors(document))
        place = "/" + "/".join(map(str, error.instance_path))
        # The message starts with the whole offending value, and ends with what is wrong with it.
        cause = error.message if len(error.message) <= 160 else f"...{error.message[-160:]}"
        return fail(f"at {brief(place)}: {cause}")
