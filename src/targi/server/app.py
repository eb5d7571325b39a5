"""The FastAPI application, and the Uvicorn server that runs it."""

import socket
import threading
from http import HTTPStatus
from importlib.metadata import version
from typing import Self

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from targi.errors import TargiError
from targi.server.api import create_api_router, replace_surrogates
from targi.server.decisions import DecisionConflictError
from targi.server.downloads import create_download_router
from targi.server.middleware import SecurityMiddleware
from targi.server.pages import create_page_router, render_page
from targi.server.state import ServerState

API_DESCRIPTION = "Send the token as `Authorization: Bearer`. An error response has its message in `error`."
SHUTDOWN_TIMEOUT_SECONDS = 2  # for requests in progress to finish


def create_app(state: ServerState) -> FastAPI:
    """Create the application. It has no authentication until it is wrapped in `SecurityMiddleware`."""
    # FastAPI's documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(title="targi", version=version("targi"), description=API_DESCRIPTION, docs_url=None, redoc_url=None)
    app.include_router(create_api_router(state))
    app.include_router(create_download_router(state))
    app.include_router(create_page_router(state))
    app.mount("/static", StaticFiles(packages=[("targi.server", "static")]))

    def handle_error(request: Request, error: Exception) -> Response:
        status, message = _describe_request_error(error)
        if request.scope["path"].startswith("/api/"):
            return JSONResponse({"error": replace_surrogates(message)}, status)
        return render_page(state, "error", status, message=message)

    for error_type in (TargiError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, handle_error)
    return app


def create_listener(host: str, port: int) -> socket.socket:
    """Return a listening TCP socket. A `port` of 0 selects any free port."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", error)
        raise TargiError(f"cannot listen on {host}, port {port}: {cause}. Choose another --port") from error


class BackgroundServer:
    """A context manager that serves requests in a background thread.

    The calling thread stays free to run `ServerState.prepare` and to receive signals.

    Args:
        state: The state to serve. It is closed on exit.
        listener: A socket from `create_listener`.
        host: The address or host name that `listener` was created with.
        token: The secret that every request must present.
    """

    def __init__(self, state: ServerState, listener: socket.socket, host: str, token: str) -> None:
        # With Nagle's algorithm, the body of each response would wait 40 ms for the client's delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            SecurityMiddleware(create_app(state), token, host, port=listener.getsockname()[1]),
            lifespan="off",
            ws="none",
            proxy_headers=False,
            interface="asgi3",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            log_level="error",
            access_log=False,  # it would record the token and entity names
        )
        self.state = state
        self._server = uvicorn.Server(config)
        self.thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        try:
            self.thread.join(SHUTDOWN_TIMEOUT_SECONDS + 1)
        finally:
            self.state.close()


def _describe_request_error(error: Exception) -> tuple[int, str]:
    """Return the HTTP status and the message for an exception that a request raised."""
    match error:
        case RequestValidationError():
            first_error = error.errors()[0]
            field_path = ".".join(map(str, first_error["loc"][1:])) or "the body"
            return HTTPStatus.UNPROCESSABLE_CONTENT, f"{field_path}: {first_error['msg']}"
        case HTTPException():
            return error.status_code, error.detail
        case DecisionConflictError():
            return HTTPStatus.CONFLICT, str(error)
        case OSError():
            return HTTPStatus.INTERNAL_SERVER_ERROR, str(error)
    return HTTPStatus.BAD_REQUEST, str(error)
