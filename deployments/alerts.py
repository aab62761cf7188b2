"""The webhook. Drydock calls it itself: a Prefect automation would store its secret URL."""

import html
import logging

import httpx
from pydantic import SecretStr

from drydock.catalog.storage.secrets import scrub

MAX_CHARACTERS = 3000

logger = logging.getLogger(__name__)


def send_alert(url: SecretStr, text: str, link: str | None = None) -> bool:
    """Post `{"text": ...}`, as Slack expects. False if it should be tried again."""
    # Escaped, so that a file named <!channel> pages nobody.
    message = html.escape(scrub(text)[:MAX_CHARACTERS], quote=False)
    body = {"text": f"{message}\n{link}" if link else message, "mrkdwn": False}
    try:
        response = httpx.post(url.get_secret_value(), json=body, timeout=10)
    except httpx.HTTPError as error:
        problem = type(error).__name__
    else:
        if response.is_success:
            return True
        problem = f"HTTP {response.status_code}"
    logger.warning("The alert webhook failed (%s). Check alerts.webhook_url.", problem)
    return False
