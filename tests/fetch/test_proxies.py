import os
from urllib.request import proxy_bypass

import pytest
from support.processes import free_port

from chunkwise.flows.stack.prefect_api import prefect_api
from chunkwise.pipeline import InputError
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch.proxies import prepare_proxies
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.store.outputs import Store


@pytest.fixture(autouse=True)
def exceptions_are_restored(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)


def content_of(url):
    return take_snapshot(url, Store()).local().path.read_bytes()


def test_another_host_is_reached_through_the_proxy_unless_the_user_excepts_it(web, monkeypatch):
    web.serve("/rows.csv", b"rows")
    url = f"http://127.0.0.2:{free_port()}/rows.csv"  # Only the proxy answers for it.
    monkeypatch.setenv("HTTP_PROXY", web.url(""))
    assert content_of(url) == b"rows"
    monkeypatch.setenv("no_proxy", "127.0.0.2")
    with pytest.raises(TransientError):
        content_of(url)
    assert len(web.requests) == 1


@pytest.mark.parametrize("scheme", ["", "http://", "socks://", "socks5://", "socks5h://"])
def test_loopback_is_reached_directly(web, monkeypatch, scheme):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}127.0.0.1:{free_port()}")
    assert content_of(web.serve("/rows.csv", b"rows")) == b"rows"


@pytest.mark.parametrize("name", ["no_proxy", "NO_PROXY"])
@pytest.mark.parametrize("theirs", ["*", "a.example, .corp.example"])
def test_the_users_exceptions_are_kept(monkeypatch, name, theirs):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv(name, theirs)
    prepare_proxies()
    assert all(map(proxy_bypass, ("files.corp.example", "127.0.0.1:4200", "localhost")))
    assert bool(proxy_bypass("other.example")) == (theirs == "*")


def test_without_a_proxy_the_environment_is_left_alone():
    prepare_proxies()
    assert not {"no_proxy", "NO_PROXY"} & set(os.environ)


def test_an_unknown_kind_of_proxy_is_refused_without_its_password(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://user:hush@127.0.0.1:1")
    with pytest.raises(InputError, match=r"ALL_PROXY.*socks5://") as caught, prefect_api():
        pass
    assert "hush" not in str(caught.value)
