"""Records that join into one, each field by the rule in its annotation.

Every rule is a minimum, a maximum or a union. So the order in which evidence comes, how it is cut up and how often it
is repeated change nothing, and more of it never lowers severity.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

R = TypeVar("R", bound=BaseModel)


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Join(NamedTuple):
    """`combine` takes the field's values, less those that are None. With a `rank`, the top record gives the value."""

    combine: Callable[[list[Any]], Any] = max
    rank: Callable[[Any], Any] | None = None


LEAST, MOST, FIRST = Join(min), Join(max), Join(lambda values: values[0])


def union(gather: Callable[[Iterable[Any]], Any]) -> Join:
    """For a field of several items: `gather` takes those of all the records."""
    return Join(lambda groups: gather(chain.from_iterable(groups)))


@cache
def rules_of(record: type[BaseModel]) -> dict[Join, list[str]]:
    """The names of the fields, by their rule."""
    names: dict[Join, list[str]] = {}
    for name, field in record.model_fields.items():
        rules = [rule for rule in field.metadata if isinstance(rule, Join)]
        if not rules:
            raise TypeError(f"{record.__name__}.{name} does not say how it joins")
        names.setdefault(rules[0], []).append(name)
    return names


def join(records: Sequence[R]) -> R:
    if len(records) == 1:
        return records[0]
    joined = {}
    for rule, names in rules_of(type(records[0])).items():
        top = max(records, key=rule.rank) if rule.rank else None
        for name in names:
            if top is not None:
                joined[name] = getattr(top, name)
            elif values := [value for record in records if (value := getattr(record, name)) is not None]:
                joined[name] = rule.combine(values)
    return records[0].model_copy(update=joined)
