"""What the tools take. `thin.tools` describes it to the model."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from meshnode.core import limits
from meshnode.core.envelopes import Intent
from meshnode.core.wire import describe
from meshnode.thin.errors import Refused
from meshnode.thin.pipe import STAMP, WAITED

Wait = Annotated[float, Field(ge=0), AfterValidator(lambda seconds: min(seconds, limits.TOOL_WAIT))]


def _joined(given: object) -> object:
    return ",".join(map(str, given)) if isinstance(given, list) else given


# Models give one where a list is asked for, and the other way round.
Addresses = Annotated[str, BeforeValidator(_joined)]
Strings = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid")


class WaitingArguments(Arguments):
    wait_seconds: Wait | None = None


class InboxArguments(WaitingArguments):
    thread: str | None = None


class SendArguments(WaitingArguments):
    to: Addresses | None = None
    text: str
    reply_to: str | None = None
    intent: Intent | None = None
    quiet: bool | None = None
    files: Strings | None = None


class PeersArguments(BaseModel):
    name: str | None = None
    about: str | None = None


class ClaimArguments(Arguments):
    name: str | None = None
    action: Literal["take", "queue", "release"] = "take"
    reason: str = ""
    minutes: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


A = TypeVar("A", bound=BaseModel)


class Invocation(NamedTuple):
    tool: str
    arguments: dict[str, object]
    stamp: bytes
    waited: float  # in the pipe, while the node started or restarted
    meta: Mapping[str, Any]

    @classmethod
    def stamped(cls, tool: str, arguments: dict[str, object], meta: Mapping[str, Any]) -> "Invocation":
        return cls(tool, arguments, bytes.fromhex(meta[STAMP]), meta.get(WAITED, 0), meta)

    def checked(self, model: type[A]) -> A:
        try:
            return model.model_validate(self.arguments)
        except ValidationError as error:
            takes = ", ".join(sorted(model.model_fields))
            raise Refused("bad_arguments", f"{describe(error)} `{self.tool}` takes {takes}.") from error

    def rest_of(self, arguments: WaitingArguments) -> float:
        """A repeated call must still end before its client takes it for a slow one."""
        return max(0, (arguments.wait_seconds or 0) - self.waited)
