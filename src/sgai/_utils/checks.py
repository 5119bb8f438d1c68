"""Declares options, and checks their values.

The checks run on pydantic's core. Its model classes would add a fifth of a second to each command.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, NamedTuple

from pydantic_core import CoreSchema, SchemaValidator, ValidationError, core_schema

from sgai._utils.errors import InputError

RANGES = {
    "": "",
    "gt": " above {gt}",
    "ge": " of {ge} or more",
    "gt lt": " between {gt} and {lt}, both excluded",
    "ge lt": " from {ge} up to, but not including, {lt}",
    "gt le": " above {gt}, up to {le}",
    "ge le": " from {ge} to {le}",
}


@dataclass(frozen=True)
class Rule:
    """The values that an option allows: in words, and as a schema."""

    allowed: str
    schema: CoreSchema

    @cached_property
    def validator(self) -> SchemaValidator:
        return SchemaValidator(self.schema)

    def then(self, convert: Callable[[Any], Any]) -> "Rule":
        """The same rule, with each accepted value passed through `convert`."""
        schema = core_schema.no_info_after_validator_function(convert, self.schema)
        return Rule(self.allowed, schema)


def number(**bounds: Any) -> Rule:
    """`bounds` are pydantic's, the lower one first: gt or ge, then lt or le."""
    schema = core_schema.float_schema(allow_inf_nan=False, **bounds)
    return Rule(f"a number{RANGES[' '.join(bounds)].format(**bounds)}", schema)


def integer(**bounds: Any) -> Rule:
    schema = core_schema.int_schema(**bounds)
    return Rule(f"a whole number{RANGES[' '.join(bounds)].format(**bounds)}", schema)


def text(allowed: str) -> Rule:
    """Not empty. pydantic's own string type refuses file names that are not valid Unicode."""

    def require_text(value: str) -> str:
        if not value:
            raise ValueError
        return value

    return Rule(allowed, core_schema.is_instance_schema(str)).then(require_text)


def matching(allowed: str, pattern: str) -> Rule:
    return Rule(allowed, core_schema.str_schema(pattern=pattern))


def one_of(*choices: Any) -> Rule:
    spelled = ", ".join(str(choice).lower() for choice in choices)
    return Rule(f"one of {spelled}", core_schema.literal_schema(list(choices)))


def any_of(allowed: str, *rules: Rule) -> Rule:
    return Rule(allowed, core_schema.union_schema([rule.schema for rule in rules]))


def list_of(allowed: str, item: Rule, **lengths: Any) -> Rule:
    return Rule(allowed, core_schema.list_schema(item.schema, **lengths))


def dict_of(allowed: str, value: Rule) -> Rule:
    return Rule(allowed, core_schema.dict_schema(values_schema=value.schema))


def one_or_more(allowed: str, item: Rule, **lengths: Any) -> Rule:
    """A list, where a single item stands for a list of one."""
    return any_of(allowed, list_of("", item, **lengths), item.then(lambda value: [value]))


def or_null(rule: Rule) -> Rule:
    return Rule(f"{rule.allowed}, or null", core_schema.nullable_schema(rule.schema))


POSITIVE = number(gt=0)
NOT_NEGATIVE = number(ge=0)
FRACTION = number(gt=0, lt=1)
BELOW_ONE = number(ge=0, lt=1)
COUNT = integer(ge=0)
POSITIVE_COUNT = integer(ge=1)
SEED = integer(ge=0, le=2**32 - 1)
BOOLEAN = one_of(True, False)
ANYTHING = Rule("any value", core_schema.any_schema())
CALLABLE = Rule("a function", core_schema.callable_schema())
IMPORT_PATH = matching("an import path such as my_module.my_name", r"^\w+(\.\w+)+$")


def checked(name: str, value: Any, rule: Rule) -> Any:
    """`value` as a built-in type, which checkpoints and JSON can hold; or an InputError."""
    is_numpy_scalar = getattr(value, "ndim", None) == 0
    try:
        return rule.validator.validate_python(
            value.item() if is_numpy_scalar else value, strict=True
        )
    except ValidationError:
        raise InputError(f"{name} must be {rule.allowed}; got {value!r}") from None


class Option(NamedTuple):
    """An option's one declaration. Its check, `--help`, docstrings and the docs all read this."""

    default: Any
    rule: Rule
    help: str


def option(default: Any, rule: Rule, help: str) -> Any:
    """Declares an option as a field of a dataclass."""
    return field(default=default, metadata={"option": Option(default, rule, help)})


def options_of(cls: type) -> dict[str, Option]:
    return {declared.name: declared.metadata["option"] for declared in fields(cls)}
