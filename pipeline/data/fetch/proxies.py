"""The proxy variables. They are set right in the environment, where all libraries and children read them."""

import os

from chunkwise.pipeline.core.errors import InputError

_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_SCHEMES = ("http", "https", "socks5", "socks5h")


def bypass_proxies_for_loopback() -> None:
    """Add loopback to the user's exceptions. A proxy would look for our servers on its own machine."""
    theirs = os.environ.get("no_proxy", os.environ.get("NO_PROXY", ""))
    if _proxies() and theirs != "*":  # Python heeds a * only if it stands alone.
        hosts = filter(None, dict.fromkeys([*map(str.strip, theirs.split(",")), *_LOOPBACK]))
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(hosts)


def prepare_proxies() -> None:
    """Call this before httpx is used, which fails on an unknown kind of proxy even if it is bypassed."""
    bypass_proxies_for_loopback()
    for name, url in _proxies().items():
        scheme, separator, place = url.partition("://")
        if scheme.lower() == "socks":  # This is how GNOME writes it.
            os.environ[name] = f"socks5://{place}"
        elif separator and scheme.lower() not in _SCHEMES:
            raise InputError(
                f"{name} names a kind of proxy that chunkwise cannot use. "
                "Unset it, or give a URL that starts with http://, https://, socks5:// or socks5h://."
            )


def _proxies() -> dict[str, str]:
    names = ("http_proxy", "https_proxy", "all_proxy")
    return {name: url for name, url in os.environ.items() if url and name.lower() in names}
