"""Storage options reach a flow by name, because Prefect stores a flow's parameters in the clear."""

from collections.abc import Mapping

_FROM_COMMAND_LINE: dict[str, Mapping[str, str]] = {}


class Profile(dict[str, str]):
    """Storage options from the settings, which every machine can find by their name."""

    def __init__(self, name: str) -> None:
        from drydock.flows.settings import load_settings

        super().__init__(load_settings().storage_options(name))
        self.name = name


def profile_of(options: Mapping[str, str] | None) -> str | None:
    """The name of a `Profile`, or one that stands for other `options` in this process only."""
    if not options:
        return None
    if isinstance(options, Profile):
        return options.name
    name = f"(command line {len(_FROM_COMMAND_LINE) + 1})"
    _FROM_COMMAND_LINE[name] = options
    return name


def is_from_command_line(profile: str | None) -> bool:
    return profile in _FROM_COMMAND_LINE


def storage_options(profile: str | None) -> Mapping[str, str] | None:
    """The options that a flow's profile parameter names."""
    if not profile:
        return None
    return _FROM_COMMAND_LINE.get(profile) or Profile(profile)
