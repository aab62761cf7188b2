"""A job's options are one dataclass. Its command, its flow's form and its function come from it."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property, wraps
from typing import Annotated, Any, NamedTuple, ParamSpec, Protocol, TypeVar, cast, get_args

from drydock.catalog.dataset.leftovers import litter_notices
from drydock.catalog.dataset.selection import Names, chosen
from drydock.catalog.engine.report import Report
from drydock.catalog.errors import JobFailedError, RefusedError
from drydock.catalog.formats.instants import Instant
from drydock.catalog.journal.view import litter_met
from drydock.catalog.steps import DIRECT, Steps
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.storage.store import Store

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Given = TypeVar("Given", bound="JobOptions")

Text = str | None
Texts = list[str] | None


@dataclass(frozen=True)
class Option:
    """Annotates a field to offer it on the command line and the form. Others are Python's alone."""

    help: str
    metavar: str | None = None

    flag: str | None = None
    """By default, the field's name with dashes."""

    form: Any = None
    """Its type on the command line and the form, where Python takes more than plain JSON values."""

    least: int | None = None


@dataclass(frozen=True)
class Argument(Option):
    """An option that the command takes by position."""


@dataclass(frozen=True)
class Credentials(Option):
    """Storage options. Prefect stores a form's values, so the form takes a profile's name."""

    profile: str = "profile"

    of_source: bool = False
    """Whether they open what the job reads, rather than the catalog that it changes."""


@dataclass(frozen=True)
class Sharding(Option):
    """A `Pool`. The command and the form take the number of shards."""


class Declared(NamedTuple):
    name: str
    option: Option
    form: Any
    default: Any
    """`inspect.Parameter.empty` if it is required."""

    @property
    def form_default(self) -> Any:
        return None if self.default == () else self.default

    @property
    def flag(self) -> str:
        return self.option.flag or f"--{self.name.replace('_', '-')}"


def declared(options: type) -> Iterator[Declared]:
    """The fields that are offered outside Python, in the order of the function's parameters."""
    for parameter in inspect.signature(options, eval_str=True).parameters.values():
        kind, *notes = get_args(parameter.annotation) or [None]
        for option in (note for note in notes if isinstance(note, Option)):
            yield Declared(parameter.name, option, option.form or kind, parameter.default)


CatalogArgument = Annotated[
    Location, Argument("The catalog: a path or a URI.", "CATALOG", form=str)
]
CatalogCredentials = Annotated[StorageOptions, Credentials("the catalog", flag="--option")]
Types = Annotated[
    Names, Option("Only these types, such as quotes or custom/News.", "TYPE", "--type", Texts)
]
Identifiers = Annotated[
    Names,
    Option("Only these instrument IDs or bar types, or globs like *.SIM.", "ID", "--id", Texts),
]
Start = Annotated[
    Instant | None, Option("From this instant: ISO 8601 or UNIX nanoseconds.", "TIME", form=Text)
]
End = Annotated[Instant | None, Option("Up to and including this instant.", "TIME", form=Text)]
DryRun = Annotated[bool, Option("Report the plan and write nothing.")]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    steps: Steps = DIRECT

    def __post_init__(self) -> None:
        for one in declared(type(self)):
            value, least = getattr(self, one.name), one.option.least
            if isinstance(value, int) and least is not None and value < least:
                raise RefusedError(f"{one.flag} must be at least {least}.")


@dataclass(frozen=True)
class CatalogOptions(JobOptions):
    """For a job on one catalog."""

    catalog: CatalogArgument
    _: KW_ONLY
    options: CatalogCredentials = field(default=None, repr=False)

    @cached_property
    def store(self) -> Store:
        return open_store(self.catalog, self.options)


@dataclass(frozen=True)
class SelectionOptions(CatalogOptions):
    """For a job on some of a catalog's directories."""

    types: Types = None
    identifiers: Identifiers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("types", "identifiers"):  # A generator could be read only once.
            object.__setattr__(self, name, chosen(getattr(self, name)))


def plain_values(options: JobOptions) -> dict[str, Any]:
    """What another process needs besides the locations and their credentials."""
    plain = {one.name for one in declared(type(options)) if type(one.option) is Option}
    return {it.name: getattr(options, it.name) for it in fields(options) if it.name in plain}


class Verb(Protocol[P, R_co]):
    """A job as a Python function, whose parameters are the fields of its `options`."""

    name: str
    summary: str
    options: type[JobOptions]

    def perform(self, options: Any, /) -> R_co:
        """The job as a function of one options object."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...


def _listing_litter(job: Callable[[Given], R]) -> Callable[[Given], R]:
    """Its report, even that of a failure, also names what its listings passed over."""

    @wraps(job)
    def perform(options: Given) -> R:
        if not isinstance(options, CatalogOptions):
            return job(options)
        report: object = None
        with litter_met(options.store) as paths:
            try:
                report = result = job(options)
            except JobFailedError as error:
                report = error.report
                raise
            finally:
                if isinstance(report, Report):
                    report.notices += litter_notices(paths)
        return result

    return perform


def verb(name: str, options: Callable[P, Given]) -> Callable[[Callable[[Given], R]], Verb[P, R]]:
    """Turns a function of one options object into a function of that object's fields."""

    def decorate(job: Callable[[Given], R]) -> Verb[P, R]:
        perform = _listing_litter(job)

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return perform(options(*args, **kwargs))

        summary, returns = inspect.getdoc(perform) or "", perform.__annotations__["return"]
        helps = {one.name: help_in_python(one.option) for one in declared(cast(type, options))}
        call.__module__, call.__doc__ = perform.__module__, documented(summary, helps)
        call.__name__ = call.__qualname__ = perform.__name__
        signature = inspect.signature(options, eval_str=True).replace(return_annotation=returns)
        vars(call).update(
            name=name, summary=summary, options=options, perform=perform, __signature__=signature
        )
        return cast(Verb[P, R], call)

    return decorate


def help_in_python(option: Option) -> str:
    return f"Storage options for {option.help}." if isinstance(option, Credentials) else option.help


def documented(summary: str, helps: dict[str, str]) -> str:
    """A docstring in the style from which Prefect takes the help on a form."""
    return "\n".join([summary, "", "Args:", *(f"    {name}: {it}" for name, it in helps.items())])
