"""Who may open the pages of our servers. As with Jupyter, a link with a token logs a browser in."""

import hmac
import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import parse_qs, quote

from chunkwise.pipeline.cluster.access import token_for

DASHBOARD = "dashboard"
HAS_TOKEN = re.compile(r"[?]token=[0-9a-f]+")
# Another site could point its own name at loopback. The port is free, because a tunnel may change it.
_THIS_MACHINE = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HOW_TO_LOG_IN = "Open the whole link that chunkwise printed. `chunkwise access` prints those of `up` again."


class Visit(NamedTuple):
    path: str
    query: str
    headers: Mapping[str, str]  # It ignores the case of their names.


class Reply(NamedTuple):
    status: HTTPStatus
    text: str = ""
    headers: Mapping[str, str] = {"Content-Type": "text/plain"}


def login_link(address: str, server: str) -> str:
    return f"{address}?token={token_for(server)}"


def refusal_of_other_sites(visit: Visit) -> Reply | None:
    host = visit.headers.get("host", "")
    if not _THIS_MACHINE.fullmatch(host):
        return Reply(HTTPStatus.BAD_REQUEST, "This server answers only as 127.0.0.1 or localhost.")
    if visit.headers.get("origin", f"http://{host}") != f"http://{host}":
        return Reply(HTTPStatus.FORBIDDEN, "Only this server's own pages may call it.")
    return None


def token_in_link(visit: Visit) -> str:
    return parse_qs(visit.query).get("token", [""])[0]


def page_of(visit: Visit) -> str:
    """Return the visit's path, in a form that cannot name another site."""
    return "/" + quote(visit.path.lstrip("/"))


def is_same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Login:
    """Admits a browser that has opened the link, and a program that sends the token as a bearer."""

    def __init__(self, server: str) -> None:
        self._token = token_for(server)
        # The cookie ends with this process, because a stranger may listen on the port afterwards.
        self._session = secrets.token_hex(16)

    def reply_to(self, visit: Visit) -> Reply | None:
        """Return None if the server may answer."""
        if refusal := refusal_of_other_sites(visit):
            return refusal
        cookie = f"chunkwise-{visit.headers['host'].partition(':')[2]}={self._session}"
        if is_same(token_in_link(visit), self._token):
            headers = {"Location": page_of(visit), "Set-Cookie": f"{cookie}; Path=/; HttpOnly; SameSite=Lax"}
            return Reply(HTTPStatus.SEE_OTHER, headers=headers)
        has_cookie = any(is_same(each.strip(), cookie) for each in visit.headers.get("cookie", "").split(";"))
        if has_cookie or is_same(visit.headers.get("authorization", ""), f"Bearer {self._token}"):
            return None
        return Reply(HTTPStatus.UNAUTHORIZED, _HOW_TO_LOG_IN)
