"""Prints the schemas that pydantic generates for common types, as a JSON object by the types' names."""

import datetime
import decimal
import enum
import fractions
import ipaddress
import json
import pathlib
import re
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import pydantic as p
from typing_extensions import TypedDict


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(p.BaseModel):
    kind: Literal["cat"]
    lives: int = p.Field(9, ge=0, le=9)


class Dog(p.BaseModel):
    model_config = p.ConfigDict(extra="forbid")
    kind: Literal["dog"]
    tricks: list[Colour] = p.Field(default_factory=list, description="What it can do", alias="Tricks")


class Tree(p.BaseModel):
    leaves: list["Tree"] = p.Field(max_length=2)


class Point(NamedTuple):
    x: bool
    y: bool = False


class Options(TypedDict, total=False):
    loud: bool
    colour: Colour


TYPES = [
    *[datetime.date, datetime.datetime, datetime.time, datetime.timedelta, p.PastDate, p.AwareDatetime],
    *[decimal.Decimal, p.condecimal(max_digits=5, decimal_places=2), fractions.Fraction, complex, p.ByteSize],
    *[p.PositiveInt, p.NegativeFloat, p.conint(ge=-(2**63), le=2**63 - 1), p.conint(multiple_of=5, gt=0, lt=99)],
    *[p.confloat(ge=0, le=1), p.confloat(multiple_of=0.25, ge=0, le=9)],
    *[uuid.UUID, p.UUID1, p.UUID4, pathlib.Path, p.FilePath, bytes, p.Base64Str, p.SecretStr, re.Pattern],
    *[p.HttpUrl, p.AnyUrl, ipaddress.IPv4Address, ipaddress.IPv6Address, p.IPvAnyNetwork, p.Json[list[int]]],
    *[p.constr(min_length=2, max_length=5), p.constr(pattern=r"^\w+\b"), p.constr(pattern=r"^[A-Z]{2}-\d{3}$")],
    *[set[int], frozenset[Colour], tuple[bool, Colour], tuple[bool, ...], p.conlist(bool, min_length=1, max_length=3)],
    *[dict[str, bool], dict[Colour, bool], dict[int, bool], dict[p.constr(max_length=3), bool], dict[uuid.UUID, bool]],
    *[Annotated[Cat | Dog, p.Field(discriminator="kind")], Cat | Dog | None, Tree, Point, Options],
    *[Literal[1, "a"] | None, Any, p.JsonValue],
]

if __name__ == "__main__":
    schemas = (p.create_model("Answer", value=(kind, ...)).model_json_schema() for kind in TYPES)
    print(json.dumps({f"{index} {TYPES[index]}": schema for index, schema in enumerate(schemas)}))
