import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from support.data import relabelled, tickets, write_csv
from support.runs import rows_of

from chunkwise.pipeline import InputError
from chunkwise.pipeline.data.rows import parts
from chunkwise.pipeline.data.rows.split import REPLACED, TEST, TRAIN, VALIDATION
from chunkwise.pipeline.kinds import batches
from chunkwise.pipeline.kinds.batches import Batch
from chunkwise.pipeline.kinds.packed import Inputs
from chunkwise.pipeline.kinds.text import fold, fold_all, keys_of
from chunkwise.pipeline.kinds.times import Times


def sides(path, rows, header=("text", "label"), **options):
    return rows_of(write_csv(path, rows, header), **options).index()["sides"]


def test_the_key_is_frozen():
    # printf 'hello world' | sha256sum
    assert keys_of([fold(" hello \r\n\t world\u00a0")])[0] == 0xB94D27B9934D3E08
    assert fold("cafe\u0301") == "café".encode()


def test_many_texts_are_folded_as_each_alone():
    chance = random.Random(0)
    for rows in range(60):
        texts = [
            "".join(chance.choices("aaab  \t\x1f\x7f\u00a0e\u0301", k=chance.randrange(5)))
            for _ in range(rows)
        ]
        assert fold_all(Inputs.of(texts)) == list(map(fold, texts))


def test_rows_keep_their_side_as_the_file_grows_and_labels_change(tmp_path):
    before = sides(tmp_path / "a.csv", tickets(3000))
    after = sides(tmp_path / "b.csv", relabelled(tickets(4000), {"login": "billing"})[::-1])[::-1]
    np.testing.assert_array_equal(after[:3000], before)
    np.testing.assert_allclose(np.bincount(after) / 4000, [0.8, 0.1, 0.1], atol=0.02)


def test_duplicates_share_a_side(tmp_path):
    rows = tickets(300)
    found = sides(tmp_path / "a.csv", rows + [(text.replace(" ", "  "), "login") for text, _ in rows])
    np.testing.assert_array_equal(found[:300], found[300:])


def test_an_own_test_split_is_kept_whole(tmp_path):
    test = write_csv(tmp_path / "test.csv", [*tickets(50, seed=1), tickets(1)[0], ("odd one", "other")])
    rows = rows_of(write_csv(tmp_path / "train.csv", tickets(300)), test)
    np.testing.assert_array_equal(rows.index()["sides"] == TEST, np.arange(352) >= 300)
    assert rows.labels[rows.learned_labels :] == ["other"]
    assert "only in test rows" in rows.warnings[0]
    assert "1 of 52 test rows have the same text" in rows.warnings[1]


def test_the_last_row_of_an_id_wins_and_keeps_the_ids_side(tmp_path):
    rows = [(number, *row) for number, row in enumerate(tickets(300))]
    corrections = [(number, f"reworded {number}", "login") for number in range(100)]
    found = sides(tmp_path / "a.csv", rows + corrections, ("id", "text", "label"), id="id")
    before = sides(tmp_path / "b.csv", rows, ("id", "text", "label"), id="id")
    assert set(found[:100]) == {REPLACED}
    np.testing.assert_array_equal(found[300:], before[:100])


def test_a_group_stays_on_one_side(tmp_path):
    rows = [(number // 5, *row) for number, row in enumerate(tickets(500))]
    found = sides(tmp_path / "a.csv", rows, ("thread", "text", "label"), group="thread").reshape(-1, 5)
    assert (found == found[:, :1]).all()
    assert set(found[:, 0]) == {TRAIN, VALIDATION, TEST}


def test_the_newest_rows_are_tested_and_reach_training_later(tmp_path):
    rows = [
        (np.datetime64("2025-01-01") + np.timedelta64(day, "D"), *row) for day, row in enumerate(tickets(200))
    ]
    header = ("created", "text", "label")
    early = sides(tmp_path / "a.csv", rows[:100][::-1], header, time="created")[::-1]
    assert early.tolist() == [TRAIN] * 80 + [VALIDATION] * 10 + [TEST] * 10
    assert set(sides(tmp_path / "b.csv", rows, header, time="created")[:100]) == {TRAIN}
    with pytest.raises(InputError, match="line 3: the time '01/02/2025' may have the day or the month first"):
        sides(tmp_path / "c.csv", [rows[0], ("01/02/2025", "text", "login")], header, time="created")


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%Y/%m/%d %H:%M",
        "%d. %m. %Y %H:%M",
        "%m/%d/%y %H:%M",
        "%d/%b/%y %I:%M %p",
        "%H:%M %a %d/%m/%Y",
        "%a %b %d %Y %H:%M:%S GMT+0000",
        "%a, %d %b %Y %H:%M GMT",
    ],
)
def test_times_in_other_spellings(form):
    moments = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=31 * step) for step in range(100)]
    cells = [each.strftime(form) for each in moments]
    assert Times().seconds(cells, Batch("", {}, range(100))) == [each.timestamp() for each in moments]


def test_the_order_of_day_and_month_may_show_late_and_zones_keep_their_sign(tmp_path, home):
    days = [f"{1 + n // 400:02}/03/2025" for n in range(5600)]
    rows = [(day, *row) for day, row in zip(days, tickets(5600), strict=True)]
    assert sides(tmp_path / "a.csv", rows, ("day", "text", "label"), time="day")[-1] == TEST
    cells = ["1 Mar 2025 10:00 GMT+0100", "2025/03/01 10:00+01:00", "2025-03-01T09:00Z"]
    assert len(set(Times().seconds(cells, Batch("", {}, range(3))))) == 1


@pytest.mark.parametrize(
    "cell", ["Sat 2 3 2024", "", "March 2025", "3 March", "01-02-25", "3 March 2025 10:00 CST"]
)
def test_a_time_is_never_completed_by_a_guess(cell):
    with pytest.raises(InputError, match="is not understood"):
        Times().seconds([cell], Batch("", {}, [1]))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(text, "same") for text, _ in tickets(100)], "only one label"),
        (tickets(8), "too few rows: 8"),
        ([(text, number) for number, (text, _) in enumerate(tickets(100))], "100 labels in 100 rows"),
    ],
)
def test_rows_that_cannot_be_learned_from_are_refused(tmp_path, home, rows, message):
    with pytest.raises(InputError, match=message):
        sides(tmp_path / "a.csv", rows)
    assert not list(home.glob("work/rows/*"))


def test_texts_are_found_across_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 1000)
    monkeypatch.setattr(batches, "BATCH_ROWS", 10)
    rows, wanted = rows_of(write_csv(tmp_path / "a.csv", tickets(200))), np.array([0, 17, 18, 150, 199])
    found = [text for part in rows.inputs_of(wanted) for text in part.strings()]
    assert len(rows.part_rows) > 5
    assert found == [tickets(200)[number][0] for number in wanted]
