"""A job's options as a flow's parameters, which Prefect stores and shows as a form.

They are plain JSON values: instants and durations as text, since browsers round large integers,
and storage options as the name of a profile.
"""

from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Any

from drydock.catalog.engine.options import Credentials, JobOptions, Sharding, declared
from drydock.catalog.engine.steps import Steps
from drydock.flows.pool import pool_for
from drydock.flows.profiles import storage_options


def form_fields(options: type[JobOptions]) -> Iterator[tuple[Parameter, str]]:
    """Each parameter, with its help."""
    for one in declared(options):
        name, kind, default, text = one.name, one.form, one.form_default, one.option.help
        if isinstance(one.option, Credentials):
            name, kind = one.option.profile, str | None
            text = f"The storage profile, from the settings, if {text} is remote."
        elif isinstance(one.option, Sharding):
            name, kind, default = "shards", int, 1
        yield (
            Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind),
            text,
        )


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
