"""A job's command, form and function agree, since all three come from its options."""

import inspect
from pkgutil import iter_modules, resolve_name

import pytest
import typer.main
from prefect import Flow

import drydock.flows
from drydock.catalog import Catalog, migrate
from drydock.catalog.engine.options import declared
from drydock.catalog.errors import RefusedError
from drydock.catalog.jobs.migrate.options import MigrateOptions
from drydock.cli.main import app
from drydock.flows.migrate import verify_flow

FLOWS = {
    flow.name: flow
    for module in iter_modules(drydock.flows.__path__)
    for flow in vars(resolve_name(f"drydock.flows.{module.name}")).values()
    if isinstance(flow, Flow)
}
COMMANDS = {"ingest": "bundle ingest", "clean": "bundle clean"}
WITHOUT_COMMAND = {"nightly", "shard"}


def command_parameters(words):
    command = typer.main.get_command(app)
    for word in words.split():
        command = command.commands[word]
    return command.make_context("drydock", [], resilient_parsing=True).command.params


@pytest.mark.parametrize("name", FLOWS)
def test_a_flow_is_where_a_deployment_looks_and_explains_every_field(name):
    flow = FLOWS[name]
    assert resolve_name(f"{flow.fn.__module__}:{flow.fn.__name__}") is flow
    assert all(field.get("description") for field in flow.parameters.properties.values())


@pytest.mark.parametrize("name", sorted(FLOWS.keys() - WITHOUT_COMMAND - {"ingest"}))
def test_a_command_takes_what_its_form_does(name):
    def on_the_form(parameter):
        side = parameter.name.removesuffix("options")
        return {"pool": "shards"}.get(side, side if side == parameter.name else f"{side}profile")

    given = {on_the_form(it) for it in command_parameters(COMMANDS.get(name, name))}
    assert given - {"as_json", "yes"} == FLOWS[name].parameters.properties.keys()


def test_verify_has_on_its_form_what_it_has_in_python():
    form = verify_flow.parameters.properties
    assert (form["workers"]["type"], form["workers"]["default"]) == ("integer", 1)
    assert {"type": "array", "items": {"type": "string"}} in form["exclude"]["anyOf"]


def test_a_function_has_the_signature_and_the_help_of_its_options():
    assert inspect.signature(migrate).parameters["workers"].default == 1
    assert all(one.option.help in migrate.__doc__ for one in declared(MigrateOptions))
    assert "The longest gap between files" in Catalog.consolidate.__doc__
    with pytest.raises(TypeError, match="worker"):
        migrate("old", "new", worker=2)
    with pytest.raises(RefusedError, match="--workers must be at least 1"):
        migrate("old", "new", workers=0)


def test_options_do_not_show_their_credentials():
    assert "hunter2" not in repr(MigrateOptions("a", "b", target_options={"secret": "hunter2"}))
