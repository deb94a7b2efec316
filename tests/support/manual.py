"""The shell commands of the manual's pages, and the files that they speak of."""

import re
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from support.data import TOPICS, tagged, tickets, with_joined_labels, write_csv
from support.images import stripes, write_images
from support.tables import clicks, customers, saved, write_log

ROOT = Path(__file__).parents[2]
# These need a server, a folder or a program that only the reader has.
_ELSEWHERE = re.compile(
    r"example\.org|s3://|tcp://|/exports/|0\.0\.0\.0|server:8000|\| chunkwise|^kubectl|^chunkwise access"
)
_SETS_UP = re.compile(r"export |cd |eval ")  # The rest of its block depends on such a line.
_TICKETS = tickets(300, topics=TOPICS | {"other": "weather football recipe holiday lottery music"})


class Command(NamedTuple):
    words: list[str]  # from `chunkwise` or `curl` on
    can_run: bool

    def __str__(self):
        return shlex.join(self.words)


def commands_of(page):
    found = []
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
        is_set_up = False
        for line in map(str.strip, block.replace("\\\n", " ").splitlines()):
            is_set_up |= bool(_SETS_UP.match(line))
            if start := re.search(r"(?:^|-- |\| |^\w+=\S+ )((?:chunkwise|curl) .*)", line):
                can_run = not (is_set_up or _ELSEWHERE.search(line))
                found.append(Command(shlex.split(start[1], comments=True), can_run))
    return found


def pages():
    """Return those that have commands."""
    return [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands_of(page)]


def write_tickets(has_several_labels):
    """The commands name one file, tickets.csv, for both kinds of labels."""
    if has_several_labels:
        write_csv(Path("tickets.csv"), with_joined_labels(tagged(300)), ("text", "tags"))
        return
    fields = [
        (text, label, ("mail", "chat")[n % 2], ("free", "paid", "team")[n % 3], 20 + n % 50, 1.7e9 + 3600 * n)
        for n, (text, label) in enumerate(_TICKETS)
    ]
    write_csv(Path("tickets.csv"), fields, ("text", "label", "channel", "plan", "age", "sent"))


def write_files():
    """Write into the current folder all else that a command may name. Add a file here if a page needs one."""
    rows = _TICKETS
    areas = {
        "billing": "account",
        "login": "account",
        "delivery": "goods",
        "repair": "goods",
        "other": "other",
    }
    write_csv(
        Path("nested.csv"), [(text, areas[label], label) for text, label in rows], ("text", "area", "topic")
    )
    new = tickets(200, seed=1)
    for name in ("new.csv", "this-week.csv"):
        write_csv(Path(name), [row[:1] for row in new], ("text",))
    write_csv(Path("mixed.csv"), new[:50] + tickets(20, topics={"foreign": "leek carrot broth"}))
    write_csv(Path("golden.csv"), tickets(10, seed=2, noise=0))
    write_csv(Path("theirs.csv"), rows, ("text", "prediction"))
    write_csv(Path("queues.csv"), [("repair", "delivery"), ("other", "")], ("old", "new"))
    write_csv(Path("labels/export.csv"), rows + [(text, "") for text, _ in new])
    write_csv(Path("inbox.csv"), [row[:1] for row in new], ("text",))
    write_csv(Path("teams.csv"), [(label,) for label in areas], ("label",))
    write_csv(
        Path("closed-tickets.csv"), [("2027-01-01-3fa9c2d41b07-2", "login")], ("prediction_id", "label")
    )
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("CREATE TABLE tickets (text, label)")
        database.executemany("INSERT INTO tickets VALUES (?, ?)", rows)

    shutil.copy(write_log(Path("clicks.txt"), clicks(2000)), "train.txt")
    saved(customers(300))
    saved(customers(20, seed=1).drop(columns="Churn"), "new-customers.csv")
    write_images("photos", stripes(150))
    Path("new").mkdir()
    Image.fromarray(stripes(1, seed=1)[0][0]).save("new/holiday.jpg")
