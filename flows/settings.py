"""The operator's settings: `drydock.toml`, then `.env` beside it, then `DRYDOCK_*` variables.

They live in this layer because a flow on a worker looks up its storage profile here.
"""

import os
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from dotenv.parser import parse_stream
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from drydock.catalog.errors import DrydockError, RefusedError
from drydock.catalog.formats.instants import parse_duration
from drydock.catalog.home import drydock_home, expanded
from drydock.catalog.jobs.consolidate.policy import AUTO, period_length
from drydock.catalog.quality.thresholds import Thresholds
from drydock.catalog.storage.locations import open_store
from drydock.catalog.storage.secrets import (
    MASK,
    is_secret_option,
    remember,
    remember_options,
    scrub,
)

T = TypeVar("T")

FILE_NAME = "drydock.toml"
FILE_VARIABLE = "DRYDOCK_CONFIG"
PREFIX = "DRYDOCK_"
OFF = "off"


def _checked_by(parse: Callable[[T], object]) -> AfterValidator:
    """Keeps a value as it was written, and reports what `parse` refuses under the value's key."""

    def check(given: T) -> T:
        try:
            parse(given)
        except DrydockError as error:
            raise ValueError(str(error)) from None
        return given

    return AfterValidator(check)


def _duration_or_off(text: str) -> None:
    if text != OFF and not parse_duration(text):
        raise ValueError(f'Give a duration longer than 0, or "{OFF}".')


def _cron(text: str) -> str:
    if text == OFF:
        return text
    try:
        if len(text.split()) != 5:
            raise CronSimError("It needs five fields")
        next(CronSim(text, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"{text!r} is not a cron schedule. {str(error) or 'It never comes round'}. "
            f'Give minute, hour, day, month and weekday, such as "30 2 * * *", or "{OFF}".'
        ) from None
    return " ".join(text.split())


def _time_zone(name: str) -> str:
    zones = available_timezones()
    if name not in zones:
        raise ValueError(f"{name!r} is not a time zone. {_hint(name, zones, 'Give an IANA name.')}")
    return name


def _location(text: str) -> None:
    if scrub(text) != text:
        raise ValueError("It holds a credential. Move that to a storage profile.")
    if not text.strip() or not text.isprintable():
        raise ValueError(
            "It is blank or has a control character. Put a Windows path in 'single quotes'."
        )
    if not _is_remote(text):  # Once anchored, s3:/bucket would pass for a folder.
        open_store(text)


def _is_remote(location: str) -> bool:
    return "://" in location and not _is_file_uri(location)


def _is_file_uri(location: str) -> bool:
    return location.lower().startswith("file:/")


def _webhook(url: SecretStr) -> SecretStr:
    import httpx

    remember(text := url.get_secret_value().strip())
    with suppress(httpx.InvalidURL):  # Its message may quote the secret.
        if (parts := httpx.URL(text)).scheme in ("http", "https") and parts.host:
            return SecretStr(text)
    raise ValueError("It is not an http or https URL.")


def _name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+([_-][a-z0-9]+)*", name):
        raise ValueError("Make names of lower-case letters and digits, joined by - or _.")
    return name


def _words(given: object) -> object:
    """A variable cannot hold a list, so text is split at its commas."""
    return [word.strip() for word in given.split(",")] if isinstance(given, str) else given


def _hint(word: str, known: Iterable[str], otherwise: str) -> str:
    close = get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]}?" if close else otherwise


Cron = Annotated[str, AfterValidator(_cron)]
Duration = Annotated[str, _checked_by(parse_duration)]
Location = Annotated[str, _checked_by(_location)]
Name = Annotated[str, AfterValidator(_name)]
# TOML has booleans, and the stores take text.
OptionValue = Annotated[
    str, BeforeValidator(lambda value: str(value).lower() if isinstance(value, bool) else value)
]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


class CatalogSettings(_Table):
    path: Location
    profile: Name | None = None
    staging: Annotated[
        list[Location], BeforeValidator(lambda roots: [roots] if isinstance(roots, str) else roots)
    ] = []
    staging_profile: Name | None = None
    environments: Annotated[
        list[Literal["live", "sandbox", "backtest"]], BeforeValidator(_words), Field(min_length=1)
    ] = ["live"]
    backup: Location | None = None
    backup_profile: Name | None = None
    backup_mirror: bool = False
    period: Annotated[str, _checked_by(period_length)] = AUTO
    max_gap: Duration | None = None
    retention: Duration = "7d"
    timezone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    consolidate_cron: Cron = "30 2 * * *"
    promote_cron: Cron = "*/5 * * * *"
    backup_cron: Cron = "0 4 * * *"
    check_cron: Cron = "0 5 * * 0"
    stale_after: Annotated[str, _checked_by(_duration_or_off)] = OFF
    ended: Annotated[list[str], BeforeValidator(_words)] = []
    strict: bool = False
    thresholds: Annotated[dict[str, str], _checked_by(Thresholds.of)] = {}

    @model_validator(mode="after")
    def _expect_rows_from_staging(self) -> Self:
        if self.staging and "stale_after" not in self.model_fields_set:
            self.stale_after = "1d"
        return self


class AlertSettings(_Table):
    webhook_url: Annotated[SecretStr, AfterValidator(_webhook)] | None = None
    nightly_deadline: Duration = "4h"


class ServerSettings(_Table):
    port: int = Field(default=4200, ge=0, le=65535)


_TABLES: dict[str, type[BaseModel]] = {
    "catalogs": CatalogSettings,
    "alerts": AlertSettings,
    "server": ServerSettings,
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        enable_decoding=False,
        env_file_encoding="utf-8-sig",
        dotenv_filtering="only_existing",
        coerce_numbers_to_str=True,
    )

    catalogs: dict[Name, CatalogSettings] = {}
    profiles: dict[Name, dict[str, OptionValue]] = Field(default={}, repr=False)
    alerts: AlertSettings = AlertSettings()
    server: ServerSettings = ServerSettings()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, dotenv_settings, init_settings

    def without_secrets(self) -> dict[str, Any]:
        profiles = {
            name: {key: MASK if is_secret_option(key) else scrub(it) for key, it in options.items()}
            for name, options in self.profiles.items()
        }
        return {**self.model_dump(mode="json"), "profiles": profiles}

    def storage_options(self, profile: str) -> Mapping[str, str]:
        if profile not in self.profiles:
            raise RefusedError(
                f"There is no storage profile {profile!r} on this machine. Add "
                f"[profiles.{profile}] to the {FILE_NAME} that {FILE_VARIABLE} names, or use one "
                f"of: {', '.join(self.profiles) or '(none)'}."
            )
        return self.profiles[profile]


def settings_file(given: Path | None = None) -> Path:
    """The file to read. One that was not asked for by name need not exist."""
    if named := given or os.environ.get(FILE_VARIABLE):
        if not (path := expanded(named).absolute()).is_file():
            raise RefusedError(f"{path}: no such settings file. Check --config or {FILE_VARIABLE}.")
        return path
    here, home = Path.cwd() / FILE_NAME, drydock_home() / FILE_NAME
    return home if home.is_file() and not here.is_file() else here


def load_settings(given: Path | None = None) -> Settings:
    """Raises `RefusedError` with every mistake, by key. Values are not quoted unless harmless."""
    path = settings_file(given)
    dotenv = path.with_name(".env")
    reading = path
    try:
        document = tomllib.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
        reading = dotenv
        variables = [*os.environ, *_names_in(dotenv)]
    except (OSError, ValueError) as error:
        raise RefusedError(f"{reading}: {error}. Correct it, and save it as UTF-8.") from None

    mistakes = [*_stray_variables(variables), *_secrets_in(document)]
    mistakes += [_unknown((key,)) for key in document if key not in Settings.model_fields]
    known = {key: value for key, value in document.items() if key in Settings.model_fields}
    try:
        settings = Settings(_env_file=dotenv, **known)  # type: ignore[call-arg]
        mistakes += _missing_profiles(settings)
    except ValidationError as error:
        mistakes += map(_explain, error.errors())
    if mistakes:
        raise RefusedError("\n  ".join([f"Mistakes in the settings ({path}):", *mistakes]))

    for options in settings.profiles.values():
        remember_options(options)
    for catalog in settings.catalogs.values():
        catalog.path = _anchored(catalog.path, path.parent)
        catalog.backup = catalog.backup and _anchored(catalog.backup, path.parent)
        catalog.staging = [_anchored(root, path.parent) for root in catalog.staging]
    return settings


def _names_in(dotenv: Path) -> Iterator[str]:
    if dotenv.is_file():
        with dotenv.open(encoding="utf-8-sig") as lines:
            for binding in parse_stream(lines):
                if binding.error:  # The library would skip it.
                    raise ValueError(f"line {binding.original.line} is not NAME=value")
                if binding.key:
                    yield binding.key


def _anchored(location: str, directory: Path) -> str:
    """Runs start in other directories, so a relative path is taken from the file's."""
    if _is_file_uri(location):
        return open_store(location).uri
    return location if _is_remote(location) else str(directory / expanded(location))


def _stray_variables(names: list[str]) -> Iterator[str]:
    """A misspelt variable would otherwise be ignored, and take its secret or alert with it."""
    sections = [section.upper() for section in Settings.model_fields]
    keys = {key for table in _TABLES.values() for key in table.model_fields}
    for name in names:
        section, nested, _ = name.upper().removeprefix(PREFIX).partition("__")
        like_a_section = get_close_matches(section.split("_")[0], sections, cutoff=0.8)
        like_a_setting = nested or like_a_section or section.lower() in keys
        if name.upper().startswith(PREFIX) and like_a_setting and section not in sections:
            yield (
                f"{name}: no such variable. Write {PREFIX}SECTION__KEY, with two underscores, "
                f"where SECTION is one of {', '.join(sections)}."
            )


def _secrets_in(table: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[str]:
    for key, value in table.items():
        where = (*above, key)
        if isinstance(value, dict):
            yield from _secrets_in(value, where)
        elif key == "webhook_url" or (where[0] == "profiles" and is_secret_option(key)):
            variable = PREFIX + "__".join(where).upper()
            yield f"{'.'.join(where)}: a secret. Set {variable} in the environment or .env instead."


def _missing_profiles(settings: Settings) -> Iterator[str]:
    for name, catalog in settings.catalogs.items():
        for key in ("profile", "staging_profile", "backup_profile"):
            try:
                if profile := getattr(catalog, key):
                    settings.storage_options(profile)
            except RefusedError as error:
                yield f"catalogs.{name}.{key}: {error}"


def _explain(error: Mapping[str, Any]) -> str:
    where = tuple(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return _unknown(where)
    if error["type"] in ("model_type", "dict_type"):
        return f"{'.'.join(where)}: It should be a table of keys, not a value."
    return f"{'.'.join(where)}: {error['msg'].removeprefix('Value error, ').removesuffix('.')}."


def _unknown(where: tuple[str, ...]) -> str:
    keys = list((_TABLES[where[0]] if len(where) > 1 else Settings).model_fields)
    hint = _hint(where[-1], keys, f"The keys here are {', '.join(keys)}.")
    return f"{'.'.join(where)}: no such setting. {hint}"
