"""The calls that an app made for one draw."""

from typing import Annotated, Any, Literal

from pydantic import Field

from runner.views.base import View


class Message(View):
    role: str
    content: str


class ModelStep(View):
    type: Literal["model"]
    model: str
    messages: list[Message] = Field(description="Those that no earlier step holds")
    reply: str = ""
    error: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    latency: float | None = None


class ToolStep(View):
    type: Literal["tool"]
    name: str
    arguments: Any
    result: str | None = Field(None, description="Null if the app sent none back to the model")


class OmittedSteps(View):
    """Stands last, for the steps that did not fit."""

    type: Literal["omitted"]
    count: int


Step = Annotated[ModelStep | ToolStep | OmittedSteps, Field(discriminator="type")]
