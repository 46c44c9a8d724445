"""Gives other clients of S3 the keys that pyarrow uses."""

from typing import Any

import botocore.session


def session_of(settings: dict[str, Any]) -> Any:
    session = botocore.session.Session()
    if settings["access_key"]:
        token = settings["session_token"] or None
        session.set_credentials(settings["access_key"], settings["secret_key"], token)
    return session
