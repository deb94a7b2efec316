"""Folders of encoders, and texts that only an encoder can sort."""

import itertools
import json

from support.data import FILLER, TOPICS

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


def tiny_encoder(folder, family="bert", **changes):
    """Write a network of this family with random weights, whose tokenizer knows the words of the tickets."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = ["[PAD]", "[UNK]", *FILLER, *" ".join(TOPICS.values()).split()]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    sizes = {
        "vocab_size": len(words),
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 32,
        "initializer_range": 0.5,
    }
    marks = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0)
    config = transformers.AutoConfig.for_model(family, **sizes | marks | changes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
