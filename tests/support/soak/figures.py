"""The record of each case, in a file of its own. Run this file to print the table of docs/soak.md."""

import json
from collections import Counter, defaultdict
from pathlib import Path

FOLDER = Path(__file__).parents[3] / "build/soak/faults"
OUTCOMES = SAME_AT_ONCE, SAME_AFTER_RERUN, FAILED = "Same weights at once", "Same after a rerun", "Failed"


def save(case, record):
    FOLDER.mkdir(parents=True, exist_ok=True)
    (FOLDER / f"{case}.json").write_text(json.dumps(record, indent=1))


def print_table():
    records = [json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))]
    by_kind = defaultdict(list)
    for record in records:
        by_kind[record["kind"]].append(record)
    print(f"| Kind | Cases | {' | '.join(OUTCOMES)} | Longest wait |\n{'|---' * 6}|")
    for kind, own in {**by_kind, "all": records}.items():
        counts = Counter(record["outcome"] for record in own)
        longest = max(record.get("seconds_to_end", 0) for record in own)
        print("", kind, len(own), *(counts[each] for each in OUTCOMES), f"{longest:.0f} s", "", sep=" | ")
    print("\nStruck in:", dict(Counter(record.get("step") for record in records)))


if __name__ == "__main__":
    print_table()
