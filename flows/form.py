"""A job's options as a flow's parameters, which Prefect stores and shows as a form.

They are plain JSON values: instants and durations as text, since browsers round large integers,
and storage options as the name of a profile.
"""

import re
from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Any

from drydock.catalog.engine.options import (
    Argument,
    Credentials,
    Declared,
    JobOptions,
    Sharding,
    declared,
)
from drydock.catalog.errors import RefusedError
from drydock.catalog.steps import Steps
from drydock.flows.pool import pool_for
from drydock.flows.profiles import storage_options

# A command for a terminal keeps its flags. One with arguments runs to the end of its line.
_COMMAND = r"drydock [a-z-]+(?: with)?(?: --[\w-]+)+|(?:^|(?<=: ))drydock .*"
_FLAG = r"(?<![^\s(])--[a-z][\w-]*"
_BREAKS_AT_THE_ENDS = re.compile(r"\A\s*[\r\n]\s*|\s*[\r\n]\s*\Z")


def form_fields(options: type[JobOptions]) -> Iterator[tuple[Parameter, str]]:
    """Each parameter, with its help."""
    for one in declared(options):
        name, kind, default, text = _field(one), one.form, one.form_default, one.option.help
        if isinstance(one.option, Credentials):
            kind = str | None
            text = f"The storage profile, from the settings, if {text} is remote."
        elif isinstance(one.option, Sharding):
            kind, default = int, 1
        yield (
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind),
            text,
        )


def _field(one: Declared) -> str:
    if isinstance(one.option, Credentials):
        return one.option.profile
    return "shards" if isinstance(one.option, Sharding) else one.name


def in_form_words(job: str, options: type[JobOptions], message: str) -> str:
    """`message` with the form's fields in place of the job's flags."""
    if "--" not in message:
        return message
    fields = {
        "--shards" if isinstance(one.option, Sharding) else one.flag: _field(one)
        for one in declared(options)
    }

    def reworded(match: re.Match[str]) -> str:
        field = fields.get(match[0].removeprefix(f"drydock {job} "))
        return f'the form\'s "{field}"' if field else match[0]

    return re.sub(f"{_COMMAND}|{_FLAG}", reworded, message, flags=re.MULTILINE)


def as_meant(options: type[JobOptions], form: Mapping[str, Any]) -> dict[str, Any]:
    """A form's boxes take Enter as part of their text, where the operator meant to submit it."""
    meant = {name: _trimmed(value) for name, value in form.items()}
    for one in declared(options):
        text = meant.get(one.name) if isinstance(one.option, Argument) else None
        if isinstance(text, str) and len(text.splitlines()) != 1:
            raise RefusedError(f'Give the form\'s "{one.name}" one line, not {text!r}.')
    return {name: None if value == "" else value for name, value in meant.items()}


def _trimmed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_trimmed, value))
    if isinstance(value, dict):
        return {_trimmed(key): _trimmed(it) for key, it in value.items()}
    return _BREAKS_AT_THE_ENDS.sub("", value) if isinstance(value, str) else value


def filled_in(options: type[JobOptions], form: Mapping[str, Any], steps: Steps) -> JobOptions:
    """A field that is left empty takes its default."""
    values: dict[str, Any] = {}
    profiles = {
        "source_profile" if one.option.of_source else "profile": form.get(one.option.profile)
        for one in declared(options)
        if isinstance(one.option, Credentials)
    }
    for one in declared(options):
        if isinstance(one.option, Credentials):
            values[one.name] = storage_options(form.get(one.option.profile))
        elif isinstance(one.option, Sharding):
            values[one.name] = pool_for(form.get("shards", 1), steps, **profiles)
        elif form.get(one.name) is not None:
            values[one.name] = form[one.name]
    return options(steps=steps, **values)
