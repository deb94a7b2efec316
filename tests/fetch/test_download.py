import hashlib
import io
import os
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.processes import wait_for

from chunkwise.pipeline import ChunkwiseError, InputError
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch import http, names, retries
from chunkwise.pipeline.data.fetch.opening import open_source
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.store import files
from chunkwise.pipeline.store.outputs import Store

CONTENT = b"text,label\n" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


def content_of(source, *arguments):
    return take_snapshot(str(source), Store(), *arguments).local().path.read_bytes()


def stored_files(home):
    return [path for path in home.glob("work/**/*") if path.is_file()]


def dropped_download(web, content, has_etags):
    """Start a download that breaks off. Without ETags, only a checksum lets it be resumed."""
    web.faults, web.has_ranges, web.has_etags = ["drop"], True, has_etags
    url, checksum = web.serve("/rows.csv", content), None if has_etags else SHA256
    with pytest.raises(TransientError):
        content_of(url, checksum)
    return url, checksum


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
def test_transient_faults_keep_nothing(web, home, monkeypatch, fault):
    monkeypatch.setattr(http, "STALL_SECONDS", 0.5 if fault == "stall" else 60)
    url, web.faults = web.serve("/rows.csv", CONTENT), [fault]
    with pytest.raises(TransientError):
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


def test_a_file_that_changes_during_the_copy_is_a_transient_fault(monkeypatch):
    Path("rows.csv").write_bytes(CONTENT)
    os.utime("rows.csv", (0, 0))
    writing = files.writing

    @contextmanager
    def while_it_grows(url, durable):
        Path("rows.csv").write_bytes(CONTENT * 2)
        with writing(url, durable) as file:
            yield file

    monkeypatch.setattr(files, "writing", while_it_grows)
    with pytest.raises(TransientError, match="changed while it was being copied"):
        content_of("rows.csv")
    assert content_of("rows.csv") == CONTENT * 2


def test_a_folders_snapshot_depends_on_content_and_not_on_times():
    Path("tree/a").mkdir(parents=True)
    hashes = []
    for text in ("one", "one", "two"):
        Path("tree/a/1.txt").write_text(text)
        hashes.append(take_snapshot("tree", Store()).sha256)
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize("has_etags", [True, False])
def test_a_dropped_download_is_resumed(web, home, has_etags):
    url, checksum = dropped_download(web, CONTENT, has_etags)
    assert content_of(url, checksum) == CONTENT
    assert (web.statuses, web.bytes_sent) == ([200, 206], len(CONTENT))
    assert not list(home.glob("partial/*"))


@pytest.mark.parametrize("has_etags", [True, False])
def test_parts_of_two_files_are_never_joined(web, has_etags):
    _, checksum = dropped_download(web, CONTENT[::-1], has_etags)
    assert content_of(web.serve("/rows.csv", CONTENT), checksum) == CONTENT


def test_a_connection_that_keeps_making_progress_costs_no_retry(web):
    large = CONTENT * 1000
    url, web.faults, web.has_ranges = web.serve("/rows.csv", large), ["drop"] * 2, True
    assert content_of(url) == large
    assert (web.statuses, web.bytes_sent) == ([200, 206, 206], len(large))


def test_commands_without_a_flow_retry_and_wait_as_long_as_asked(web, monkeypatch):
    waits = []
    monkeypatch.setattr(retries.time, "sleep", waits.append)
    url, web.faults, web.headers = web.serve("/rows.csv", CONTENT), [429, 503], {"Retry-After": "120"}
    with open_source(url) as source:
        assert source.path.read_bytes() == CONTENT
    assert (web.statuses, waits.count(120)) == ([429, 503, 200], 2)

    web.faults, web.headers = [429], {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}
    with pytest.raises(ChunkwiseError, match="asks for a wait"), open_source(url):
        pass


@pytest.mark.parametrize("checksum", [SHA256, None])
def test_two_runs_at_once_fetch_once(web, logged, checksum):
    url, web.has_etags = web.serve("/rows.csv", CONTENT), False
    web.may_answer.clear()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(content_of, url, checksum) for _ in range(2)]
        wait_for(lambda: "Waiting for another run" in logged.text)
        web.may_answer.set()
    assert ([run.result() for run in runs], web.statuses) == ([CONTENT] * 2, [200])


@pytest.fixture
def glove(web, monkeypatch):
    def publish(member_sha256=SHA256):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("glove.6B.50d.txt", CONTENT)
            archive.writestr("glove.6B.300d.txt", random.Random(0).randbytes(1_000_000))
        whole = packed.getvalue()
        pins = {"glove.6B.50d.txt": member_sha256} if member_sha256 else {}
        mirror = names.Mirror(web.serve("/glove.zip", whole), hashlib.sha256(whole).hexdigest(), None, pins)
        monkeypatch.setitem(names.NAMED_VECTORS, "glove.6B.50d", (mirror,))
        return whole

    return publish


def test_only_the_needed_member_of_glove_is_fetched_and_only_once(web, glove):
    glove()
    web.has_ranges, web.faults = True, [None, "drop"]
    assert content_of("glove.6B.50d") == CONTENT
    sent = web.bytes_sent
    assert (content_of("glove.6B.50d"), web.bytes_sent) == (CONTENT, sent)
    assert sent < 10_000


def test_a_dropped_piece_of_a_member_goes_on_where_it_stopped(web, glove):
    glove()
    web.has_ranges, web.faults = True, [None, "drop"]
    assert content_of("glove.6B.50d") == CONTENT
    dropped, following = (
        list(map(int, headers["Range"].removeprefix("bytes=").split("-")))
        for *_, headers in web.requests[1:3]
    )
    assert dropped[0] < following[0] <= following[1] == dropped[1]


def test_without_ranges_the_whole_archive_is_fetched(web, glove):
    whole = glove()
    assert content_of("glove.6B.50d") == whole


def test_a_member_is_verified(web, glove):
    web.has_ranges = True
    glove("0" * 64)
    with pytest.raises(InputError, match="wrong checksum"):
        content_of("glove.6B.50d")
    damaged = bytearray(glove(None))
    damaged[60] ^= 1
    web.serve("/glove.zip", bytes(damaged))
    with pytest.raises(TransientError, match="damaged"):
        content_of("glove.6B.50d")


def test_a_file_is_checked_before_its_copy_and_not_copied_again(home):
    Path("rows.csv").write_bytes(CONTENT)
    with pytest.raises(InputError, match="wrong checksum"):
        content_of("rows.csv", "0" * 64)
    assert not stored_files(home)
    first = take_snapshot("rows.csv", Store())
    assert (first.sha256, first.local().path.read_bytes()) == (SHA256, CONTENT)
    assert take_snapshot("rows.csv", Store()) == first
    Path("rows.csv").write_bytes(CONTENT[::-1])
    assert content_of("rows.csv") == CONTENT[::-1]
