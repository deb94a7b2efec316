"""A transfer that went wrong is a transient fault, and never becomes a snapshot."""

import gzip
import hashlib
import io
import random
import zipfile

import pytest

from chunkwise.pipeline import InputError
from chunkwise.pipeline.core.errors import TransientError
from chunkwise.pipeline.data.fetch import http, names
from chunkwise.pipeline.data.fetch.snapshots import take_snapshot
from chunkwise.pipeline.store.outputs import Store

OLD, NEW = (random.Random(seed).randbytes(10_000) for seed in (0, 1))
MONDAY, TUESDAY = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def content_of(source, checksum=None):
    return take_snapshot(source, Store(), checksum).local().path.read_bytes()


def fails_and_keeps_nothing(home, *arguments):
    with pytest.raises(TransientError):
        content_of(*arguments)
    assert not [path for path in home.glob("work/**/*") if path.is_file()]


@pytest.mark.parametrize("checksum", [None, sha256(OLD)], ids=["unpinned", "pinned"])
def test_a_body_without_a_length_ends_early(web, home, checksum):
    url, web.faults, web.has_lengths = web.serve("/rows.csv", OLD), ["drop"], False
    fails_and_keeps_nothing(home, url, checksum)
    assert content_of(url, checksum) == OLD


def test_a_whole_body_without_a_length_may_have_the_wrong_checksum(web):
    web.has_lengths = False
    with pytest.raises(InputError, match="wrong checksum"):
        content_of(web.serve("/rows.csv", OLD), sha256(NEW))


@pytest.mark.parametrize("is_single_use", [True, False])
def test_a_body_that_cannot_be_confirmed_is_used_once_with_a_warning(web, logged, is_single_use):
    url, web.has_lengths = web.serve("/rows.csv", OLD), False
    web.faults = [None, 403 if is_single_use else lambda: web.files.update({"/rows.csv": NEW})]
    assert content_of(url) == OLD
    assert "may be cut short" in logged.text
    content_of(url)
    assert not any("If-None-Match" in headers for *_, headers in web.requests)


@pytest.mark.parametrize("has_lengths", [True, False])
def test_a_compressed_transfer_must_be_whole_and_is_not_resumed(web, home, has_lengths):
    packed = gzip.compress(OLD) + gzip.compress(b"more")
    web.headers, web.has_ranges, web.has_lengths = {"Content-Encoding": "gzip"}, True, has_lengths
    fails_and_keeps_nothing(home, web.serve("/rows.csv", packed[:5000]))
    url, web.faults = web.serve("/rows.csv", packed), ["drop"]
    fails_and_keeps_nothing(home, url)
    assert content_of(url) == OLD + b"more"
    assert web.statuses == [200] * 3


def test_a_gz_file_that_is_served_as_a_compressed_transfer_matches_either_checksum(web):
    packed, web.headers = gzip.compress(OLD), {"Content-Encoding": "gzip"}
    url = web.serve("/rows.csv.gz", packed)
    assert (content_of(url, sha256(packed)), content_of(url, sha256(OLD))) == (packed, OLD)


def test_a_compressed_range_is_not_joined_to_a_plain_start(web, home):
    url, web.faults, web.has_ranges, web.has_etags = web.serve("/rows.csv", OLD), ["drop"], True, False
    web.headers = {"Last-Modified": MONDAY}
    fails_and_keeps_nothing(home, url)
    web.headers["Content-Encoding"] = "gzip"
    assert content_of(web.serve("/rows.csv", gzip.compress(OLD))) == OLD


@pytest.mark.parametrize("heeds_if_range", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "new"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}, NEW),
        ({"ETag": '"1"'}, {}, NEW),
        ({"ETag": 'W/"1"', "Last-Modified": MONDAY}, {"ETag": 'W/"2"', "Last-Modified": MONDAY}, NEW),
        ({"Last-Modified": MONDAY}, {"Last-Modified": TUESDAY}, NEW),
        ({"Last-Modified": MONDAY}, {"Last-Modified": MONDAY}, NEW + b"longer"),
        ({"Last-Modified": "Fri, 01 Jan 2100 00:00:00 GMT"},) * 2 + (NEW,),
        ({}, {}, NEW),
    ],
    ids=["etag", "etag lost", "weak etag", "date", "same date", "unsettled date", "neither"],
)
def test_a_file_changes_between_the_parts(web, home, heeds_if_range, before, after, new):
    web.has_ranges, web.has_etags, web.heeds_if_range = True, False, heeds_if_range
    web.headers, web.faults = before, ["drop"]
    fails_and_keeps_nothing(home, web.serve("/rows.csv", OLD))
    web.headers = after
    assert content_of(web.serve("/rows.csv", new)) == new


def test_an_old_date_is_enough_to_resume(web, home):
    web.has_ranges, web.has_etags, web.headers, web.faults = True, False, {"Last-Modified": MONDAY}, ["drop"]
    fails_and_keeps_nothing(home, url := web.serve("/rows.csv", OLD))
    assert (content_of(url), web.statuses) == (OLD, [200, 206])


def test_a_part_that_relied_on_a_checksum_is_not_resumed_without_one(web, home):
    web.has_ranges, web.has_etags, web.faults = True, False, ["drop"]
    fails_and_keeps_nothing(home, web.serve("/rows.csv", OLD), sha256(OLD))
    assert content_of(web.serve("/rows.csv", NEW)) == NEW


def test_a_pinned_file_changes_while_we_reconnect(web, monkeypatch):
    monkeypatch.setattr(http, "_REAL_PROGRESS_BYTES", 1000)
    web.has_ranges, web.has_etags = True, False
    web.faults = ["drop", lambda: web.files.update({"/rows.csv": NEW})]
    assert content_of(web.serve("/rows.csv", OLD), sha256(NEW)) == NEW
    assert web.statuses == [200, 206, 200]


@pytest.mark.parametrize("fault", ["short", "drop"])
def test_a_range_that_ends_early_is_not_taken_for_the_rest(web, home, fault):
    url, web.faults, web.has_ranges = web.serve("/rows.csv", OLD), ["drop", fault], True
    fails_and_keeps_nothing(home, url)
    web.has_lengths = False
    fails_and_keeps_nothing(home, url)
    assert (content_of(url), web.bytes_sent) == (OLD, len(OLD))


def test_a_server_that_ignores_ranges_and_always_drops_uses_up_a_retry(web, home, monkeypatch):
    monkeypatch.setattr(http, "_REAL_PROGRESS_BYTES", 1000)
    url, web.faults, web.headers = web.serve("/rows.csv", OLD), ["drop"] * 20, {"Accept-Ranges": "bytes"}
    fails_and_keeps_nothing(home, url)
    web.faults = []
    assert (content_of(url), web.statuses) == (OLD, [200] * 3)


@pytest.fixture
def archive(web, monkeypatch):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as members:
        members.writestr("glove.6B.50d.txt", OLD)
    mirror = names.Mirror(web.serve("/glove.zip", packed.getvalue()), sha256(packed.getvalue()))
    monkeypatch.setitem(names.NAMED_VECTORS, "glove.6B.50d", (mirror,))
    web.has_ranges = True
    return packed.getvalue()


@pytest.mark.parametrize("fault", ["short", "drop"])
def test_a_piece_of_a_zip_that_ends_early_is_completed(web, archive, fault):
    web.faults, web.has_lengths = [None, fault, None, fault], False
    assert content_of("glove.6B.50d") == OLD


def test_a_zip_is_fetched_whole_if_the_server_stops_serving_ranges(web, archive):
    web.faults = [None, lambda: setattr(web, "has_ranges", False)]
    assert content_of("glove.6B.50d") == archive


@pytest.mark.parametrize("has_shrunk", [True, False])
def test_a_zip_changes_between_the_pieces(web, home, archive, has_shrunk):
    other = archive.replace(b"50d", b"25d")
    web.faults = [None, 416 if has_shrunk else lambda: web.files.update({"/glove.zip": other})]
    fails_and_keeps_nothing(home, "glove.6B.50d")
