"""ASGI middleware that authenticates requests, and blocks DNS rebinding, cross-site requests and oversized bodies."""

import ipaddress
import secrets
import socket
from http import HTTPStatus
from urllib.parse import quote, urlencode, urlsplit

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from targi.server.limits import MAX_BODY_BYTES

SECURITY_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_ENCODED_SECURITY_HEADERS = [(name.encode(), value.encode()) for name, value in SECURITY_HEADERS.items()]


class SecurityMiddleware:
    """Check each request's host, origin, token and size, and add `SECURITY_HEADERS` to each response.

    A client sends the token as a bearer token or as the `token` query parameter. A browser that sends the query
    parameter gets a cookie and a redirect to the same URL without it, which keeps the token out of its history.

    Args:
        app: The application to protect.
        token: The secret that every request must present.
        host: The address or host name that the server listens on.
        port: The port that the server listens on.
    """

    def __init__(self, app: ASGIApp, token: str, host: str, port: int) -> None:
        self.app = app
        self.token = token
        self.is_loopback_only = is_loopback(host)
        self.cookie_name = f"targi-{port}"  # browsers send a host's cookies to all of its ports
        self.allowed_host_names = {"localhost", host.lower()}
        if not self.is_loopback_only:
            self.allowed_host_names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ENCODED_SECURITY_HEADERS]
            await send(message)

        handler = self._intercept_request(Request(scope)) or self.app
        await handler(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        """Return an error or the login redirect, or `None` if the request should reach the application."""
        headers = request.headers
        host = headers.get("host", "")
        if not self._is_allowed_host(host):
            return _create_error(HTTPStatus.FORBIDDEN, "the Host header is not a host name of this server")
        origin_host = headers.get("origin", f"http://{host}").partition("://")[2]
        if origin_host != host:
            return _create_error(HTTPStatus.FORBIDDEN, "the Origin header names another site")
        has_query_token = _is_same_secret(request.query_params.get("token", ""), self.token)
        if not (has_query_token or self._has_bearer_token(request) or self._has_login_cookie(request)):
            return _create_error(
                HTTPStatus.UNAUTHORIZED,
                "open the URL that `targi serve` printed, or send its token as Authorization: Bearer",
            )
        if "transfer-encoding" in headers:
            return _create_error(HTTPStatus.LENGTH_REQUIRED, "a request body needs a Content-Length header")
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return _create_error(
                HTTPStatus.CONTENT_TOO_LARGE, f"the request body exceeds the limit of {MAX_BODY_BYTES:,} bytes"
            )
        if has_query_token and "text/html" in headers.get("accept", ""):
            return self._create_login_redirect(request)
        return None

    def _is_allowed_host(self, host: str) -> bool:
        """Check a Host header against DNS rebinding, which needs a host name and cannot use an IP address."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            if name in self.allowed_host_names:
                return True
            address = ipaddress.ip_address(name)
        except ValueError:
            return False
        return address.is_loopback or not self.is_loopback_only

    def _has_bearer_token(self, request: Request) -> bool:
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and _is_same_secret(credentials.strip(), self.token)

    def _has_login_cookie(self, request: Request) -> bool:
        """Accept the cookie on a GET request, or with an Origin header, which the caller has checked."""
        if request.method != "GET" and "origin" not in request.headers:
            return False
        return _is_same_secret(request.cookies.get(self.cookie_name, ""), quote(self.token))

    def _create_login_redirect(self, request: Request) -> Response:
        path = "/" + quote(request.scope["path"].lstrip("/"))  # two leading slashes would name another host
        query = urlencode([(name, value) for name, value in request.query_params.multi_items() if name != "token"])
        response = RedirectResponse(f"{path}?{query}" if query else path, HTTPStatus.SEE_OTHER)
        response.set_cookie(self.cookie_name, quote(self.token), httponly=True, samesite="lax")
        return response


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback IP address."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_same_secret(actual: str, expected: str) -> bool:
    """Compare in constant time. `compare_digest` accepts non-ASCII text only as bytes."""
    return secrets.compare_digest(actual.encode(), expected.encode())


def _create_error(status: HTTPStatus, message: str) -> Response:
    return JSONResponse({"error": message}, status)
