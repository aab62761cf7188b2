"""Storage options, under the names that Nautilus takes from Rust's object_store, or fsspec's."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from drydock.catalog.errors import RefusedError
from drydock.catalog.storage.secrets import remember_options, scrub

_CLIENT_KEYS = (
    *("allow_http", "allow_invalid_certificates", "connect_timeout"),
    *("proxy_excludes", "proxy_url", "timeout"),
)
# These tune Nautilus's own client. They are accepted so that one set of options serves both.
_IGNORED_KEYS = (
    *("bucket", "bucket_name", "checksum_algorithm", "conditional_put", "container_name"),
    *("copy_if_not_exists", "default_content_type", "disable_tagging", "http1_only", "http2_only"),
    *("http2_keep_alive_interval", "http2_keep_alive_timeout", "http2_keep_alive_while_idle"),
    *("http2_max_frame_size", "imdsv1_fallback", "pool_idle_timeout", "pool_max_idle_per_host"),
    *("randomize_addresses", "unsigned_payload", "user_agent"),
    # And these, fsspec's.
    *("default_block_size", "default_cache_type", "default_fill_cache", "max_pool_connections"),
    *("retries", "signature_version", "skip_instance_cache", "use_listings_cache", "use_ssl"),
)
_TRUE, _FALSE = ("true", "1", "yes", "y", "on"), ("false", "0", "no", "n", "off")
_UNIT_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millis"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
}
_DURATION_TERM = rf"(\d+(?:\.\d+)?) *({'|'.join(_UNIT_SECONDS)})(?![a-z]) *"


@dataclass(frozen=True)
class Vocabulary:
    """The keys of one kind of store, beyond those of every HTTP client."""

    keys: Collection[str] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    prefixes: tuple[str, ...] = ()
    """Only the first marks environment variables: AZURE_ENDPOINT may be another service's."""
    groups: Collection[str] = ()
    """Keys under which fsspec nests others."""

    def canonical(self, key: str) -> str | None:
        for prefix in ("", *self.prefixes):
            bare = key.removeprefix(prefix)
            name = self.aliases.get(bare, bare)
            if name in (*self.keys, *_CLIENT_KEYS, *_IGNORED_KEYS):
                return name
        return None


class Options:
    """One store's options, checked and under one name each."""

    def __init__(self, uri: str, given: Mapping[str, object], vocabulary: Vocabulary) -> None:
        self._uri = uri
        self._vocabulary = vocabulary
        self._values: dict[str, str] = {}
        for key, value in self._flattened(given):
            name = vocabulary.canonical(key)
            if name is None:
                known = ", ".join(sorted((*vocabulary.keys, *_CLIENT_KEYS)))
                raise self.refusal(f"unknown storage option {key!r}. Use one of: {known}.")
            if not isinstance(value, str | int | float | Mapping | os.PathLike | None):
                raise self.refusal(f"the option {key} is a {type(value).__name__}. Give text.")
            text = json.dumps(dict(value)) if isinstance(value, Mapping) else str(value)
            if value is not None and self._values.setdefault(name, text) != text:
                raise self.refusal(f"{key!r} sets {name} again, to another value. Keep one.")
        self.inherit("allow_http")
        self._allow_http = self.flag("allow_http")
        self.timeout = self._seconds("timeout", default=30)
        self.connect_timeout = self._seconds("connect_timeout", default=5)
        self.verify_certificates = not self.flag("allow_invalid_certificates")

    def get(self, name: str) -> str | None:
        return self._values.get(name) or None

    def flag(self, name: str) -> bool:
        value = (self.get(name) or "false").lower()
        if value not in (*_TRUE, *_FALSE):
            raise self.refusal(f"the option {name} is {value!r}. Use true or false.")
        return value in _TRUE

    def inherit(self, *names: str) -> None:
        """Take those of `names` that were not given from variables such as AWS_ALLOW_HTTP."""
        self.fall_back(
            {
                name: os.environ[variable]
                for variable in sorted(os.environ)
                if variable.lower().startswith(self._vocabulary.prefixes[:1])
                and (name := self._vocabulary.canonical(variable.lower())) in names
            }
        )

    def fall_back(self, values: Mapping[str, str]) -> None:
        self._values = {**values, **self._values}
        remember_options(self._values)

    def check_endpoint(self, url: str) -> None:
        if url.lower().startswith("http://"):
            if not self._allow_http:
                raise self.refusal(
                    f"{url} is plain HTTP, which sends data and credentials unencrypted. "
                    "Use https, or set the storage option allow_http=true."
                )
        elif not url.lower().startswith("https://"):
            raise self.refusal(f"the endpoint {url} is not a URL. Start it with https://.")

    def refusal(self, reason: str) -> RefusedError:
        return RefusedError(scrub(f"{self._uri}: {reason}"))

    def _flattened(self, given: Mapping[str, object]) -> Iterator[tuple[str, object]]:
        for key, value in given.items():
            if key not in self._vocabulary.groups:
                yield key, value
            elif isinstance(group := decoded(value or {}), Mapping):
                for inner, it in self._flattened(group):
                    timed = inner in ("connect_timeout", "read_timeout")  # In bare seconds.
                    yield (inner.removeprefix("read_"), f"{it}s") if timed else (inner, it)
            else:
                raise self.refusal(f"the option {key} is not a dict or a JSON object. Give one.")

    def _seconds(self, name: str, default: float) -> float:
        text = self.get(name)
        if text is None:
            return default
        terms = re.findall(_DURATION_TERM, text)
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in terms)
        if not seconds or re.sub(_DURATION_TERM, "", text).strip():
            raise self.refusal(f"the option {name} is {text!r}. Give a time and unit, as in 30s.")
        return seconds


def decoded(value: object) -> object:
    """A dict that a command line or a profile had to give as JSON text; anything else as it is."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    return value
