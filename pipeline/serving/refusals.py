"""Why a request gets no answer. The JSON has the form of MLflow's errors, so that its clients show it."""

from http import HTTPStatus

from msgspec import Struct

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class Problem(Struct, frozen=True):
    error_code: str
    message: str


class RefusedError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status, self.headers = status, _HEADERS.get(status, {})
        self.problem = Problem(status.name, message)


def too_much(message: str) -> RefusedError:
    return RefusedError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"{message} Split it into several requests.")


def overloaded() -> RefusedError:
    return RefusedError(HTTPStatus.SERVICE_UNAVAILABLE, "The server has too much to do. Try again shortly.")
