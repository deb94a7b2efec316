"""The secrets behind which our servers stand. They are made at first use, and live in the home folder."""

import hmac
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock

from chunkwise.pipeline.core.environment import home_folder
from chunkwise.pipeline.core.privacy import open_privately
from chunkwise.pipeline.store.durable import move_into_place

if TYPE_CHECKING:
    from distributed import Security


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
