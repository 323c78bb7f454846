"""Sets of options, each declared once as a dataclass. A function's keywords and a command's flags both come from it.

    @dataclass(frozen=True, kw_only=True)
    class FigureOptions:
        width: Annotated[str | None, Flag("LENGTH", "The width of figures.")] = None

    @with_keywords
    def write_report(folder, *, style: FigureOptions): ...

Callers write `write_report(folder, width="85mm")`, and the body gets the record. `with_flags`, in
harness/cli/options.py, does the same for a command, which hands the options on as `**vars(style)`.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, TypeVar, get_args, get_origin

from .errors import InputError
from .units import NS_PER_S, parse_duration_ns

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Flag:
    """How a field is given on the command line. With an empty `metavar` it is a switch, which takes no value."""

    metavar: str
    help: str
    names: tuple[str, ...] = ()  # by default the field's name, with hyphens
    repeats: bool = False
    parse: Callable[[str, Any], Any] | None = None  # from the flag's name and its text (or texts) to the field's value
    min: int | None = None
    max: int | None = None


_NO_FLAG = Flag("", "")  # of a field in a set that only functions take


def duration_ns(flag: str, text: str, likely_unit: str = "ms") -> int:
    """The time that a flag was given. An error names the flag."""
    try:
        return parse_duration_ns(text, likely_unit)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def parse_seconds(flag: str, text: str) -> float:
    return duration_ns(flag, text, "s") / NS_PER_S


class Only:
    """Takes some of a set's options, as in `Annotated[Selection, Only("client", "port")]`."""

    def __init__(self, *names: str) -> None:
        self.names = names


@dataclass(frozen=True)
class Option:
    """One field of a set."""

    name: str
    type: Any
    default: Any
    flag: Flag


def options_of(record: type) -> list[Option]:
    """A set's options: its own first, and then those that it inherits."""
    options = []
    for declaring_class in record.__mro__:
        for name, annotation in inspect.get_annotations(declaring_class).items():
            has_flag = get_origin(annotation) is Annotated
            field_type, flag = get_args(annotation) if has_flag else (annotation, _NO_FLAG)
            options.append(Option(name, field_type, getattr(record, name), flag))
    return options


def _set_taken_by(parameter: inspect.Parameter) -> tuple[type, list[Option]] | None:
    """The record and the options that a parameter stands for, if it is keyword-only and its type is a dataclass."""
    record = parameter.annotation
    extras = []
    if get_origin(record) is Annotated:
        record, *extras = get_args(record)
    if parameter.kind != parameter.KEYWORD_ONLY or not (isinstance(record, type) and is_dataclass(record)):
        return None
    options = {option.name: option for option in options_of(record)}
    names = extras[0].names if extras else options
    return record, [options[name] for name in names]


def spread_options(
    function: Callable[..., _Result],
    parameter_for: Callable[[Option], inspect.Parameter],
    value_of: Callable[[Option, Any], Any],
) -> Callable[..., _Result]:
    """Wrap a function so that each set in its signature is replaced by a parameter for each of the set's options.

    `value_of` turns an argument into the value of its field.
    """
    signature = inspect.signature(function)
    parameters = []
    sets = {}
    for parameter in signature.parameters.values():
        taken = _set_taken_by(parameter)
        if taken:
            sets[parameter.name] = taken
            parameters += map(parameter_for, taken[1])
        else:
            parameters.append(parameter)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> _Result:
        records = {}
        for name, (record, options) in sets.items():
            given = [option for option in options if option.name in keywords]
            records[name] = record(**{option.name: value_of(option, keywords.pop(option.name)) for option in given})
        # A mistyped keyword is still in `keywords`, so Python refuses it as usual.
        return function(*arguments, **keywords, **records)

    call.__signature__ = signature.replace(parameters=parameters)  # pyright: ignore[reportAttributeAccessIssue]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    call.__annotations__["return"] = signature.return_annotation
    return call


def _as_keyword(option: Option) -> inspect.Parameter:
    keyword_only = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, keyword_only, default=option.default, annotation=option.type)


def with_keywords(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Let callers give each option of the function's sets as a keyword, as `help()` and `inspect.signature` show."""
    return spread_options(function, _as_keyword, lambda option, value: value)
