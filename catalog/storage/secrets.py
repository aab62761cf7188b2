"""Keeping credentials out of messages, logs and reports."""

import logging
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
# Masking anything shorter would garble ordinary words, and so give the secret away.
SHORTEST = 4
# Shorter secrets are masked only as whole words.
DISTINCTIVE = 8

_SECRET_NAME = (
    r"(?:secret|password|token|(?:access|account|api|master|sas|private)_?key(?:_id)?"
    r"|connection_string|sse_customer_key_base64|encryption_key)"
)
_SECRET_OPTION = re.compile(rf"(?:^key|_key|{_SECRET_NAME})$", re.IGNORECASE)
_CREDENTIAL_VARIABLES = ("AWS_", "AZURE_", "GOOGLE_")
_CLIENT_LOGGERS = (
    *("adlfs", "aiobotocore", "aiohttp", "azure", "botocore", "fsspec", "gcsfs", "google", "msal"),
    *("requests", "s3fs", "urllib3"),
)
# Group 1 is kept and the rest of the match is masked.
_SHAPES = [
    re.compile(shape, re.IGNORECASE)
    for shape in (
        r"(://)[^\s/:@\[]*:(?!\d+/)[^\s\"]*(?=@)",
        r"(https?://)[^\s/@\"]+(?=@)",
        r"(\b(?:sig|signature|credential)(?:=|%3D))[^\s&,;'\"]+",
        rf"({_SECRET_NAME}=)[^\s&,;'\"]+",
        rf"({_SECRET_NAME}['\"]\s*[:,]\s*b?['\"])[^'\"]+",
        r"(authorization['\"]?\s*[:,]\s*b?['\"]?(?:Bearer|Basic|SharedKey) )[^\s'\"]+",
        rf"(<\w*{_SECRET_NAME}>)[^<]+(?=</)",
        r"(x-amz-security-token:)\S+",
        r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----)[^-]+",
    )
]
_known: set[str] = set()


def scrub(text: str) -> str:
    """`text` without the secrets that this process was given, or anything shaped like one."""
    inherited = {
        os.environ[name]
        for name in os.environ
        if name.startswith(_CREDENTIAL_VARIABLES) and _SECRET_OPTION.search(name)
    }
    for secret in sorted(_known | inherited, key=len, reverse=True):
        if len(secret) >= DISTINCTIVE:
            text = text.replace(secret, MASK)
        elif len(secret) >= SHORTEST:
            text = re.sub(rf"(?<![\w/.-]){re.escape(secret)}(?![\w/-])", MASK, text)
    for shape in _SHAPES:
        text = shape.sub(rf"\g<1>{MASK}", text)
    return text


def remember(secret: str) -> None:
    """Have `scrub` mask `secret`, also as a URL or a `repr` would spell it."""
    _known.update((secret, unquote(secret), quote(secret, safe=""), repr(secret)[1:-1]))


def is_secret_option(key: str) -> bool:
    return bool(_SECRET_OPTION.search(key))


def remember_options(options: Mapping[str, object]) -> None:
    """Have `scrub` mask the values of the storage options that are credentials."""
    for key, value in options.items():
        if isinstance(value, Mapping):
            remember_options(value)
        elif value and is_secret_option(key):
            for secret in (str(value), *re.findall(r"\bsig=([^&]+)", str(value))):
                remember(secret)


@cache
def scrub_client_logs() -> None:
    """Scrub what the cloud clients log: at debug level, that includes whole requests."""
    make_record = logging.getLogRecordFactory()

    def make_scrubbed_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if (record.name or "").startswith(_CLIENT_LOGGERS):
            message = record.getMessage()
            if record.exc_info:
                message += "\n" + logging.Formatter().formatException(record.exc_info)
            record.msg, record.args, record.exc_info = scrub(message), (), None
        return record

    logging.setLogRecordFactory(make_scrubbed_record)
