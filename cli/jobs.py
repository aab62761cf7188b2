"""A job's command, made from its options when it is chosen, which keeps `--help` quick."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, is_dataclass
from inspect import Parameter, Signature
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

from drydock.cli.options import AsJson, Yes, parse_options
from drydock.cli.output import confirm, show
from drydock.cli.running import flow_server, progress

if TYPE_CHECKING:
    from drydock.catalog.engine.options import Declared, Verb
    from drydock.catalog.engine.report import Report


@dataclass(frozen=True)
class JobCommand:
    job: Verb[..., Report]

    flow: str | None = None
    """As `module:name`. Without one, and in a dry run, the job runs directly."""

    consent: Consent | None = None
    """Asks before a real run, unless `--yes` is given."""

    def __call__(self, *, as_json: bool, yes: bool = False, **given: Any) -> None:
        from drydock.catalog.engine.options import Credentials, Sharding, declared

        options, form, shards = _values(self.job.options, given), {}, 1
        for one in declared(self.job.options):
            if isinstance(one.option, Sharding):
                form["shards"] = shards = options.pop(one.name)
        dry_run = options.get("dry_run")
        if self.consent and not (yes or dry_run or self.consent(self, options, as_json)):
            return
        if self.flow is None or dry_run:
            self.show(self.directly(options), as_json)
        else:
            self._refuse_mistakes(options)
            with flow_server(shards):
                from drydock.flows.profiles import profile_of

                for one in declared(self.job.options):
                    if isinstance(one.option, Credentials):
                        form[one.option.profile] = profile_of(options.pop(one.name, None))
                report = resolve_name(self.flow)(**options, **form)
            self.show(report, as_json)

    def _refuse_mistakes(self, options: dict[str, Any]) -> None:
        """Before a server is started, which takes seconds."""
        from drydock.catalog.steps import Cancellation, Rehearsal

        with suppress(Cancellation):
            self.job(**options, steps=Rehearsal())

    def show(self, report: Report, as_json: bool) -> None:
        show(report, as_json)

    def signature(self) -> Signature:
        parameters = [*_parameters(self.job.options), _parameter("as_json", AsJson, False)]
        return Signature(parameters + ([_parameter("yes", Yes, False)] if self.consent else []))

    def directly(self, options: dict[str, Any]) -> Report:
        with progress() as steps:
            return self.job(**options, steps=steps)


Consent = Callable[[JobCommand, dict[str, Any], bool], bool]
"""Given the command, its options and whether JSON is wanted: whether to go on."""


def after_showing_plan(question: Callable[[Any], str | None]) -> Consent:
    """`question` is about a dry run's report. Without one there is nothing to do."""

    def consent(command: JobCommand, options: dict[str, Any], as_json: bool) -> bool:
        from drydock.catalog.engine.report import despite_failures

        # A bad file must not keep the rest from being done.
        plan = despite_failures(lambda: command.directly(options | {"dry_run": True}))
        if (asked := question(plan)) is None:
            show(plan.checked(), as_json)
        else:
            ask_about(plan, asked, as_json)
        return asked is not None

    return consent


def ask_about(report: Report, question: str, as_json: bool) -> None:
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        show(report)
    confirm(question)


def job_command(
    group: typer.Typer, name: str | None = None
) -> Callable[[Callable[[], JobCommand]], Callable[[], JobCommand]]:
    """Decorates a function that imports a job. Its docstring is its line in `--help`."""

    def register(load: Callable[[], JobCommand]) -> Callable[[], JobCommand]:
        class OnDemand(TyperCommand):
            def make_context(
                self, info_name: Any, args: Any, parent: Any = None, **extra: Any
            ) -> Any:
                return _built(load()).make_context(info_name, args, parent, **extra)

        group.command(name, cls=OnDemand)(load)
        return load

    return register


def _built(command: JobCommand) -> Any:
    def call(**given: Any) -> None:
        command(**given)

    call.__signature__ = signature = command.signature()  # type: ignore[attr-defined]
    call.__annotations__ = {it.name: it.annotation for it in signature.parameters.values()}
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(command.job.name, help=command.job.summary)(call)
    return typer.main.get_command(app)


def _parameters(options: type) -> Iterator[Parameter]:
    from drydock.catalog.engine.options import Argument, Credentials, Sharding, declared

    for one in declared(options):
        if group := _group(one):
            yield from _parameters(group)
            continue
        option, kind, default, flag = one.option, one.form, one.form_default, one.flag
        text, metavar, least = option.help, option.metavar, option.least
        if isinstance(option, Credentials):
            kind, metavar = list[str] | None, "KEY=VALUE"
            text = f"A storage option for {text} (repeatable), or @PROFILE."
        elif isinstance(option, Sharding):
            kind, default, flag, least = int, 1, "--shards", 1
        elif _holds(kind, list) or _holds(kind, dict):
            kind, text = list[str] | None, f"{text} Repeatable."
        elif _holds(kind, Literal):  # The options say what is wrong with another word.
            kind = str | None
        if isinstance(option, Argument):
            described = typer.Argument(metavar=metavar, help=text)
        else:
            described = typer.Option(flag, metavar=metavar, help=text, min=least)
        yield _parameter(one.name, Annotated[kind, described], default)


def _values(options: type, given: dict[str, Any]) -> dict[str, Any]:
    """The job's arguments. An option that was not given is left out, and takes its default."""
    from drydock.catalog.engine.options import Credentials, declared

    values = {}
    for one in declared(options):
        if group := _group(one):
            values[one.name] = group(**_values(group, given))
        elif (value := given[one.name]) is None:
            continue
        elif isinstance(one.option, Credentials):
            values[one.name] = parse_options(value)
        else:
            values[one.name] = _by_key(one, value) if _holds(one.form, dict) else value
    return values


def _by_key(one: Declared, pairs: list[str]) -> dict[str, str]:
    """Split at the first =, since a value may hold one too."""
    parts = [pair.partition("=") for pair in pairs]
    if not all(key and equals for key, equals, _ in parts):
        raise typer.BadParameter(f"give it as {one.option.metavar}.", param_hint=one.flag)
    return {key: value for key, _, value in parts}


def _group(one: Declared) -> type | None:
    """A field that is itself a dataclass of options, which the command takes one by one."""
    return next(
        (it for it in get_args(one.form) if isinstance(it, type) and is_dataclass(it)), None
    )


def _holds(kind: Any, container: object) -> bool:
    return any(get_origin(it) is container for it in (kind, *get_args(kind)))


def _parameter(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
