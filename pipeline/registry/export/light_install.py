"""What lets an exported folder install itself: a wheel of chunkwise, `requirements.txt` and a Dockerfile."""

import base64
import functools
import hashlib
import io
import sys
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata, resources
from pathlib import Path

from chunkwise.pipeline.core.environment import PACKAGES, code_version
from chunkwise.pipeline.predict import model_entry
from chunkwise.pipeline.predict.classifier import ModelDescription

REQUIREMENTS = "requirements.txt"

_TO_PREDICT = ("joblib", "msgspec", "numpy", "safetensors")
_TO_READ_FILES = (
    "charset-normalizer",
    "filelock",
    "fsspec",
    "httpx",
    "platformdirs",
    "python-calamine",
    "tenacity",
    "zlib-ng",
)
_TO_SERVE = ("httptools", "prometheus-client", "starlette", "uvicorn", "uvloop")
_PACKED = ("*.py", "*.jinja", "prefect.yaml", "py.typed")

_DOCKERFILE = """\
# docker build --tag model .
# docker run --publish 8000:8000 --env CHUNKWISE_SERVE_TOKEN model
FROM python:{python}-slim
WORKDIR /model
COPY requirements.txt *.whl ./
RUN pip install --no-cache-dir -r requirements.txt
COPY --chown=65534 . .
USER 65534
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({{}})).open('http://127.0.0.1:8000/ready')"]
CMD ["chunkwise", "serve", ".", "--host", "0.0.0.0", "--port", "8000"]
"""


def libraries_for(description: ModelDescription) -> list[str]:
    own = [*model_entry(description.kind).packages, *(["pillow"] if description.columns.image else [])]
    if description.columns.dates:
        own.append("python-dateutil")
    if description.encoders:
        own += ["onnxruntime"] if description.columns.image else ["onnxruntime", "tokenizers"]
    return sorted({*_TO_PREDICT, *_TO_READ_FILES, *_TO_SERVE, *own})


def pinned(libraries: Iterable[str]) -> str:
    return "".join(f"{name}=={metadata.version(name).partition('+')[0]}\n" for name in libraries)


def add_light_install(folder: Path, description: ModelDescription) -> None:
    write_wheel(folder)
    (folder / REQUIREMENTS).write_text(
        f"--find-links .\nchunkwise=={_version()}\n{pinned(libraries_for(description))}"
    )
    (folder / "Dockerfile").write_text(_DOCKERFILE.format(python="{}.{}".format(*sys.version_info)))


def write_wheel(folder: Path) -> Path:
    path = folder / f"chunkwise-{_version()}-py3-none-any.whl"
    path.write_bytes(wheel())
    return path


def _version() -> str:
    """No index accepts a version with a +, so pip can find no stranger's package in place of ours."""
    return f"{code_version().partition('+')[0]}+light{code_version().rpartition('+')[2]}"


@functools.cache
def wheel() -> bytes:
    """An installed package has no project file to build from, so the wheel is packed from its files.

    It holds all the code but asks for no library. Installing it over a full chunkwise then breaks nothing.
    """
    version = _version()
    info = f"chunkwise-{version}.dist-info"
    about = {
        "METADATA": f"Metadata-Version: 2.1\nName: chunkwise\nVersion: {version}\nRequires-Python: >=3.11\n",
        "WHEEL": "Wheel-Version: 1.0\nGenerator: chunkwise\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\nchunkwise = chunkwise.cli.main:run\n",
    }
    members = dict(sorted(_code())) | {f"{info}/{name}": text.encode() for name, text in about.items()}
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in members.items()]
    members[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            member = zipfile.ZipInfo(name)  # It has a fixed date, so equal code gives an equal file.
            member.external_attr = 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return file.getvalue()


def _code() -> Iterator[tuple[str, bytes]]:
    for package in PACKAGES:
        root = Path(str(resources.files(f"chunkwise.{package}")))
        for path in (path for pattern in _PACKED for path in root.rglob(pattern)):
            yield f"chunkwise/{package}/{path.relative_to(root).as_posix()}", path.read_bytes()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
