"""What every job returns. The CLI and the Prefect artifacts render any report the same way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, cast

from drydock.catalog.errors import FileError, JobFailedError, RefusedError

R = TypeVar("R", bound="Report")

FAILURES_IN_MESSAGE = 5
DRY_RUN = "dry run: nothing was written"


@dataclass(frozen=True)
class Failure:
    """A file or directory that failed. The message gives the cause and the next step."""

    path: str
    message: str

    @classmethod
    def of(cls, path: str, error: Exception) -> Failure:
        return cls(path, str(error).removeprefix(f"{path}: "))

    @classmethod
    def within(cls, directory: str, error: Exception) -> Failure:
        """Of the file that the error names, or else of the directory."""
        return cls.of(error.path if isinstance(error, FileError) else directory, error)

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Section(NamedTuple):
    """A titled table of a report. Give instants as text: browsers round integer nanoseconds."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | int]]


@dataclass(kw_only=True)
class Report:
    """Subclasses add JSON-ready fields, and say how to show them in `figures` and `sections`."""

    job: ClassVar[str]

    catalog: str
    dry_run: bool = False
    run_id: str | None = None
    failures: list[Failure] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)

    open_commits: int = 0
    """In a dry run: commits of other runs that a real one would first wait for or settle."""

    def title(self) -> str:
        return f"{self.job} {self.catalog}"

    def heading(self) -> str:
        return f"{self.title()} ({DRY_RUN})" if self.dry_run else self.title()

    def figures(self) -> dict[str, str | int]:
        """The headline numbers, by label."""
        return {}

    def sections(self) -> list[Section]:
        """The details, other than failures and notices. Empty sections are not shown."""
        return []

    def is_old_news(self) -> bool:
        """Whether an earlier run has told of all its failures."""
        return False

    def to_dict(self) -> dict[str, Any]:
        return {"job": self.job, **asdict(self)}

    def checked(self, *next_steps: str) -> Self:
        """Return the report, or raise it inside a `JobFailedError` if any part failed."""
        if self.failures:
            raise JobFailedError("\n".join([self._summary("failed"), *next_steps]), self)
        return self

    def refusal(self) -> RefusedError:
        """The error for failures that were found before anything changed."""
        return RefusedError(self._summary("was refused, and changed nothing"), self)

    def _summary(self, outcome: str) -> str:
        lines = [f"{self.title()} {outcome}:", *map(str, self.failures[:FAILURES_IN_MESSAGE])]
        if (more := len(self.failures) - FAILURES_IN_MESSAGE) > 0:
            lines.append(f"... and {more} more in the report.")
        return "\n".join(lines)


@dataclass(frozen=True)
class Omitted:
    path: str
    reason: str


def format_size(size: int) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size} B"


def despite_failures(job: Callable[[], R]) -> R:
    """The job's report, even if part of it failed. Its `checked` raises that again."""
    try:
        return job()
    except JobFailedError as error:
        return cast(R, error.report)
