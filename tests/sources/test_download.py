import hashlib
from contextlib import contextmanager
from pathlib import Path

import pytest

from chunkwise.pipeline import InputError, files
from chunkwise.pipeline.errors import PassingError
from chunkwise.pipeline.sources import http, names
from chunkwise.pipeline.sources.snapshots import take_snapshot
from chunkwise.pipeline.store import Store

CONTENT = b"text,label\n" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def content_of(source, *arguments):
    return take_snapshot(str(source), Store(), *arguments).local_path().read_bytes()


def stored_files(home):
    return [path for path in home.rglob("*") if path.is_file()]


def test_a_url_with_a_checksum_is_fetched_once(web):
    url = web.serve("/rows.csv", CONTENT)
    assert content_of(url, SHA256) == content_of(url, SHA256) == CONTENT
    assert web.statuses == [200]


def test_a_url_without_one_is_asked_again_and_a_change_is_noticed(web):
    url = web.serve("/rows.csv", CONTENT)
    assert content_of(url) == content_of(url) == CONTENT
    assert content_of(web.serve("/rows.csv", b"new")) == b"new"
    assert web.statuses == [200, 304, 200]


def test_a_wrong_checksum_is_bad_input_and_keeps_nothing(web, home):
    Path("rows.csv").write_bytes(CONTENT)
    for source in (web.serve("/rows.csv", CONTENT), "rows.csv"):
        with pytest.raises(InputError, match=f"wrong checksum.*{SHA256}"):
            content_of(source, "0" * 64)
    assert not stored_files(home)


@pytest.mark.parametrize("fault", [503, 429, "drop", "stall"])
def test_passing_faults_keep_nothing(web, home, monkeypatch, fault):
    monkeypatch.setattr(http, "STALL_SECONDS", 0.5 if fault == "stall" else 60)
    url, web.faults = web.serve("/rows.csv", CONTENT), [fault]
    with pytest.raises(PassingError):
        content_of(url)
    assert not stored_files(home)
    assert content_of(url) == CONTENT


def test_a_missing_page_is_bad_input_and_credentials_are_not_shown(web):
    with pytest.raises(InputError, match="404") as caught:
        content_of(web.url("/gone.csv?token=hush").replace("//", "//user:hush@"))
    assert "hush" not in str(caught.value)


def test_a_name_goes_to_the_next_mirror_through_redirects(web, monkeypatch):
    web.redirects["/moved"] = web.serve("/rows.csv", CONTENT)
    mirrors = [
        names.Mirror(url, SHA256) for url in (web.url("/gone"), web.serve("/bad", b"x"), web.url("/moved"))
    ]
    monkeypatch.setitem(names.NAMED_DATA, "imdb", mirrors)
    assert content_of("imdb", None, "Bearer for-my-own-source") == CONTENT
    assert web.statuses == [404, 200, 302, 200]
    assert not any("Authorization" in headers for _, _, headers in web.requests)


def test_a_source_gets_its_authorization(web):
    content_of(web.serve("/rows.csv", CONTENT), None, "Bearer token")
    assert web.requests[0][2]["Authorization"] == "Bearer token"


def test_offline_forbids_all_but_loopback():
    with pytest.raises(InputError, match="CHUNKWISE_OFFLINE"):
        content_of("imdb")


def test_a_file_that_changes_during_the_copy_is_a_passing_fault(monkeypatch):
    Path("rows.csv").write_bytes(CONTENT)
    writing = files.writing

    @contextmanager
    def while_it_grows(url):
        Path("rows.csv").write_bytes(CONTENT * 2)
        with writing(url) as file:
            yield file

    monkeypatch.setattr(files, "writing", while_it_grows)
    with pytest.raises(PassingError, match="changed while it was being copied"):
        content_of("rows.csv")
    assert content_of("rows.csv") == CONTENT * 2


def test_a_folders_snapshot_depends_on_content_and_not_on_times():
    Path("tree/a").mkdir(parents=True)
    hashes = []
    for text in ("one", "one", "two"):
        Path("tree/a/1.txt").write_text(text)
        hashes.append(take_snapshot("tree", Store()).sha256)
    assert hashes[0] == hashes[1] != hashes[2]
