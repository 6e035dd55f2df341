"""What a worker is asked, what it answers, and what the store keeps of that."""

from enum import StrEnum
from typing import Any, NotRequired, TypedDict

from msgspec import Struct, field

from .dependencies import Found, Trace

StageStatus = StrEnum("StageStatus", "waiting running done failed skipped")


class Request(Struct):
    function: str
    inputs: dict[str, str]
    params: dict[str, Any]
    workspace: str
    cwd: str
    memo: str = ""  # names its stage and inputs, if other requests have the same


class StageResult(Struct):
    error: str | None = None
    bad_input: bool = False
    lost: bool = False  # its worker died
    refused: str | None = None  # why a Ray node would not run it
    warnings: list[str] = []
    shims: list[str] = []
    trace: Trace = field(default_factory=Trace)


class Ingredients(TypedDict):
    """All that a key is the digest of. Its parts are digests and versions, except for the stage's parameters."""

    code: dict[str, str]
    tools: dict[str, str | None]
    params: dict[str, Any]
    inputs: dict[str, str]
    order: str
    installations: NotRequired[dict[str, str | None]]  # what each tool's files hold
    found: NotRequired[Found]  # what the stage turned out to depend on
    single_use: NotRequired[str]  # why this result is never looked up
    outputs: NotRequired[str]  # which tells such results apart


class StoredStage(Struct):
    name: str
    key: str
    ingredients: Ingredients
    files: dict[str, str]
    warnings: list[str]
    shims: list[str]
    seconds: float
    ran_users_code: bool = False
