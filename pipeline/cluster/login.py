"""Who may use our servers. As with Jupyter, a link with a token logs a browser in.

The secrets are made at first use, and live in the home folder.
"""

import hmac
import re
import secrets
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import parse_qs, quote

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from chunkwise.pipeline.core.environment import home_folder, open_privately
from chunkwise.pipeline.store.durable import move_into_place

if TYPE_CHECKING:
    from distributed import Security
DASHBOARD = "dashboard"
HAS_TOKEN = re.compile(r"[?]token=[0-9a-f]+")
# Another site could point its own name at loopback. The port is free, because a tunnel may change it.
_THIS_MACHINE = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_HOW_TO_LOG_IN = "Open the whole link that chunkwise printed. `chunkwise access` prints those of `up` again."


def token_for(purpose: str) -> str:
    """Each server has a token of its own. So a dashboard's link in some log gives away nothing else."""
    secret = _secret_file("secret", lambda: secrets.token_bytes(32)).read_bytes()
    return hmac.digest(secret, purpose.encode(), "sha256").hex()[:32]


def dask_certificate() -> Path:
    """Return a file with a certificate and its key. Each end of a connection shows it, and trusts only it."""
    return _secret_file("dask.pem", _new_certificate)


def dask_security() -> "Security":
    from distributed import Security  # The web servers need only the tokens.

    path = str(dask_certificate())
    return Security(
        require_encryption=True,
        tls_ca_file=path,
        **{
            f"tls_{role}_{part}": path
            for role in ("client", "scheduler", "worker")
            for part in ("cert", "key")
        },
    )


def _secret_file(name: str, make: Callable[[], bytes]) -> Path:
    path = home_folder("access") / name
    with FileLock(path.with_name("make.lock")):
        if not (path.exists() and path.stat().st_size):  # An empty secret would be known to everyone.
            with open(unfinished := path.with_suffix(".new"), "wb", opener=open_privately) as file:
                file.write(make())
            move_into_place(unfinished, path)
    return path


def _new_certificate() -> bytes:
    """Dask's own temporary one runs out after a year, and would stop a stack that has run for so long."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=chunkwise")
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime(2000, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(9999, 1, 1, tzinfo=UTC),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem) + private


class Reply(NamedTuple):
    status: HTTPStatus
    text: str = ""
    headers: Mapping[str, str] = {"Content-Type": "text/plain"}


class Visit(NamedTuple):
    path: str
    query: str
    headers: Mapping[str, str]  # It ignores the case of their names.

    @property
    def page(self) -> str:
        """Return the path, in a form that cannot name another site."""
        return "/" + quote(self.path.lstrip("/"))

    def has_in_link(self, token: str) -> bool:
        return is_same(parse_qs(self.query).get("token", [""])[0], token)

    def refusal_of_other_sites(self) -> Reply | None:
        host = self.headers.get("host", "")
        if not _THIS_MACHINE.fullmatch(host):
            return Reply(HTTPStatus.BAD_REQUEST, "This server answers only as 127.0.0.1 or localhost.")
        if self.headers.get("origin", f"http://{host}") != f"http://{host}":
            return Reply(HTTPStatus.FORBIDDEN, "Only this server's own pages may call it.")
        return None


def login_link(address: str, server: str) -> str:
    return f"{address}?token={token_for(server)}"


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
        if refusal := visit.refusal_of_other_sites():
            return refusal
        cookie = f"chunkwise-{visit.headers['host'].partition(':')[2]}={self._session}"
        if visit.has_in_link(self._token):
            headers = {"Location": visit.page, "Set-Cookie": f"{cookie}; Path=/; HttpOnly; SameSite=Lax"}
            return Reply(HTTPStatus.SEE_OTHER, headers=headers)
        has_cookie = any(is_same(each.strip(), cookie) for each in visit.headers.get("cookie", "").split(";"))
        if has_cookie or is_same(visit.headers.get("authorization", ""), f"Bearer {self._token}"):
            return None
        return Reply(HTTPStatus.UNAUTHORIZED, _HOW_TO_LOG_IN)
