"""Storage options reach a flow by name, because Prefect stores a flow's parameters in the clear."""

from collections.abc import Mapping

_FROM_COMMAND_LINE: dict[str, Mapping[str, str]] = {}


def profile_of(options: Mapping[str, str] | None) -> str | None:
    """A profile name that stands for `options` in this process only."""
    if not options:
        return None
    name = f"(command line {len(_FROM_COMMAND_LINE) + 1})"
    _FROM_COMMAND_LINE[name] = options
    return name


def storage_options(profile: str | None) -> Mapping[str, str] | None:
    """The options that a flow's profile parameter names."""
    if not profile:
        return None
    if profile in _FROM_COMMAND_LINE:
        return _FROM_COMMAND_LINE[profile]
    from drydock.flows.settings import load_settings

    return load_settings().storage_options(profile)
