"""Gives other clients of S3 the endpoint and the keys that pyarrow uses."""

from typing import Any

import botocore.session


def region_of(settings: dict[str, Any]) -> str:
    return settings["region"] or "us-east-1"


def endpoint_of(settings: dict[str, Any]) -> str:
    region = region_of(settings)
    domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    endpoint = settings["endpoint_override"] or f"s3.{region}.{domain}"
    return endpoint if "://" in endpoint else f"{settings['scheme']}://{endpoint}"


def session_of(settings: dict[str, Any]) -> Any:
    session = botocore.session.Session()
    if settings["access_key"]:
        token = settings["session_token"] or None
        session.set_credentials(settings["access_key"], settings["secret_key"], token)
    return session
