"""The gate under broken exports and ordinary nights. docs/soak.md has the figures."""

import os
import random
import shutil
import zlib

import pytest
from support.exports import later_breakages  # noqa: F401  It adds its kinds.
from support.exports.breakages import KINDS
from support.exports.ordinary import CHANGES
from support.exports.subjects import REAL_TEXTS, TABLES, subject

from chunkwise.pipeline import InputError
from chunkwise.pipeline.run import registration

pytestmark = pytest.mark.soak

BROKEN = [(name, kind) for kind, (_, names) in KINDS.items() for name in names]
BROKEN.sort()
ROUTING = {"banking": {"target_precision": 0.95}, "reviews": {"target_precision": 0.95}}


@pytest.fixture(autouse=True)
def without_stored_rows(monkeypatch):
    """On request, the gate has only what a registry of the user's own gets by default."""
    if os.environ.get("CHUNKWISE_SOAK_WITHOUT_ROWS"):
        monkeypatch.setattr(registration, "stores_rows", lambda settings: False)


def seed_of(*names):
    return zlib.crc32(" ".join(names).encode(), int(os.environ.get("CHUNKWISE_SOAK_SEED", "0")))


@pytest.mark.parametrize(("name", "kind"), BROKEN)
def test_no_broken_export_lowers_the_champion(name, kind, real_data, registry, record_property):
    own, chance = subject(name, real_data), random.Random(seed_of(name, kind))
    rows = own.shuffled(seed_of(name, kind))
    old, new = rows[: own.first_rows], rows[own.first_rows :][: own.night_rows]
    own.begin(old)
    before = own.clean_score()
    try:
        result = own.night(KINDS[kind][0](old, new, chance))
    except InputError as error:
        result = {"outcome": "refused", "checks": [], "reason": str(error)}
    after = own.clean_score() if result["outcome"] == "promoted" else before
    for key, value in {
        **{key: result[key] for key in ("outcome", "checks", "reason")},
        "gain": after - before,
    }.items():
        record_property(key, value)
    assert after >= before, result["reason"]
    if result["outcome"] == "held":
        assert "--accept-data-change" in result["reason"] or "baseline" in result["checks"]


@pytest.mark.timeout(3600)
def test_at_most_one_ordinary_night_is_held(real_data, registry, home, record_property):
    outcomes, held = [], []
    for name in REAL_TEXTS + TABLES:
        own = subject(name, real_data)
        for change in CHANGES:
            if change.__name__ == "new_label" and len({row[-1] for row in own.pool}) == 2:
                continue
            seed = seed_of(name, change.__name__)
            settings = {"name": f"{name}-{change.__name__}", **ROUTING.get(name, {})}
            first, *nights = change(own.shuffled(seed), own.first_rows, own.night_rows, random.Random(seed))
            own.begin(first, **settings)
            for number, rows in enumerate(nights, 1):
                outcomes.append((result := own.night(rows, **settings))["outcome"])
                if result["outcome"] == "held":
                    held.append(f"{settings['name']}, night {number}: {result['reason']}")
            shutil.rmtree(home / "work")
    record_property("outcomes", {each: outcomes.count(each) for each in sorted(set(outcomes))})
    record_property("held", held)
    assert len(outcomes) >= 100
    assert len(held) <= 1, "\n".join(held)
