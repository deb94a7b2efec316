"""Folders of encoders, and texts that only an encoder can sort."""

import itertools
import json

# Each label has words for training, and others for testing. No word comes twice.
THINGS = {
    "animal": (
        "dog cat horse cow sheep goat rabbit lion bear fox deer pig camel zebra monkey squirrel otter elk",
        "tiger puppy donkey wolf giraffe hamster",
    ),
    "fruit": (
        "apple banana pear grape cherry peach plum lemon lime fig papaya coconut raspberry orange olive kiwi",
        "mango apricot strawberry melon pineapple blueberry",
    ),
    "vehicle": (
        "car truck bus train bicycle van tram taxi tractor jeep ambulance limo wagon ferry minivan moped",
        "lorry motorcycle sedan scooter hatchback locomotive",
    ),
}
_FRAMES = (
    "I saw a {} today",
    "where is the {}",
    "that {} is mine",
    "tell me about the {}",
    "one more {} please",
)


def things(side=0):
    """Return 50 (text, label) rows for side 0, and 18 for side 1."""
    return [
        (frame.format(word), label)
        for label in THINGS
        for word, frame in zip(THINGS[label][side].split(), itertools.cycle(_FRAMES))
    ]


def with_config(folder, name="config.json", **changes):
    path = folder / name
    config = json.loads(path.read_text()) if path.exists() else {}
    path.parent.mkdir(exist_ok=True)
    path.unlink(missing_ok=True)  # It may be a link to the original.
    path.write_text(json.dumps(config | changes))
    return folder


def linked_copy(folder, target):
    for path in folder.rglob("*"):
        if path.is_file():
            link = target / path.relative_to(folder)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return target
