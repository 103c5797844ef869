"""Posts JSON to a server that the user has configured. Its URL and headers may hold secrets, so no message quotes them."""

import ssl
import time
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx


class Reply(NamedTuple):
    status: int
    body: bytes


class NoReply(Exception):
    """The message is only the kind of failure, such as `ConnectionRefusedError`."""


def post_json(
    url: str, body: bytes, headers: Mapping[str, str], *, seconds: float, reply_bytes: int = 0, use_proxy: bool = False
) -> Reply:
    """Follows no redirect, which would take the secrets to another server, and reads at most `reply_bytes` of the reply.

    Gives up after `seconds` of silence, or when the reply's body is still arriving after that long. A user and password
    in the URL are sent as basic authentication. With `use_proxy`, the environment's `https_proxy` and its like apply.
    """
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "unpoison", **headers}
    try:
        timeout = httpx.Timeout(seconds).as_dict()
        request = httpx.Request("POST", url, content=body, headers=headers, extensions={"timeout": timeout})
        if request.url.userinfo:
            request = next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
        proxy = _proxy_for(request.url) if use_proxy else None
        # A transport, because `httpx.Client` logs each URL.
        with httpx.HTTPTransport(verify=_system_certificates(), proxy=proxy) as transport:
            response = transport.handle_request(request)
            return Reply(response.status_code, _read(response, reply_bytes, seconds) if reply_bytes else b"")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise NoReply(_kind_of(error)) from None


@cache
def _system_certificates() -> ssl.SSLContext:
    """httpx would trust only its own list, which lacks a company's private authority."""
    return ssl.create_default_context()


def _proxy_for(url: httpx.URL) -> str | None:
    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _read(response: httpx.Response, limit: int, seconds: float) -> bytes:
    body, deadline = bytearray(), time.monotonic() + seconds
    for chunk in response.iter_raw():
        body += chunk
        if len(body) >= limit:
            break
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(body[:limit])


def _kind_of(error: BaseException) -> str:
    """The system's own error tells a refused connection from a bad certificate. httpx has one name for both."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__context__
    return type(cause or error).__name__
