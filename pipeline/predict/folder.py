"""The model folder. It is JSON, safetensors and ONNX, with all that prediction needs and no code."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from msgspec import Struct, structs

from chunkwise.pipeline.core.arrays import Arrays, arrays_sha256
from chunkwise.pipeline.core.errors import InputError
from chunkwise.pipeline.core.records import read_versioned, require_known, to_plain, to_versioned_json
from chunkwise.pipeline.kinds.text import MAIL_RULES_VERSION
from chunkwise.pipeline.kinds.tokens import TOKENIZER_VERSION, Vocabulary
from chunkwise.pipeline.predict import (
    DESCRIPTION,
    TESTED,
    WEIGHTS,
    WORD_KEYS,
    encoder_file_name,
    is_users_code,
    model_entry,
)
from chunkwise.pipeline.predict.classifier import Classifier, ModelDescription, Predictor
from chunkwise.pipeline.predict.scope import SCOPE_VECTORS, Neighbours
from chunkwise.pipeline.predict.stored_arrays import checked, under
from chunkwise.pipeline.targets.several_labels import SeveralLabels

if TYPE_CHECKING:
    from chunkwise.pipeline.kinds.encoder import Embedder

# Version 2 added encoders, version 3 `label_rules` and the scope, and 4 `target`, ensembles, dates
# and cascades.
FORMAT_VERSION = 4

_CHECKSUM = "description_sha256"  # Older releases neither write this key nor mind it.

Locator = Callable[[str], Path]  # It returns a local path for the name of one of a model's files.


class _Version3(Struct):
    label_rules: SeveralLabels


def read_description(path: Path) -> ModelDescription:
    description, content = read_versioned(path, ModelDescription, FORMAT_VERSION), path.read_bytes()
    stored = json.loads(content)
    if stored.get(_CHECKSUM) not in (None, _sha256(content)):
        raise InputError(
            f"{path} is damaged or was edited: it does not match its checksum. Copy or export it again."
        )
    if "label_rules" in stored:
        return structs.replace(description, target=read_versioned(path, _Version3, 3).label_rules)
    return description


def description_json(description: ModelDescription) -> bytes:
    checksum = _sha256(to_versioned_json(description, FORMAT_VERSION))
    return to_versioned_json(to_plain(description) | {_CHECKSUM: checksum}, FORMAT_VERSION)


def _sha256(content: bytes) -> str:
    """Only the values count. White space, the order of the keys and writing 1.0 as 1 do not."""
    values = json.loads(content, parse_int=float)
    values.pop(_CHECKSUM, None)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def require_trust(folder: Path, trust_code: bool) -> None:
    """Refuse a user's network unless it is trusted, because a folder from elsewhere can name any function."""
    kind = read_description(folder / DESCRIPTION).kind
    if is_users_code(kind) and not trust_code and os.environ.get("CHUNKWISE_TRUST_CODE") != "1":
        raise InputError(
            f"Loading {folder} would import and run {kind}. If you trust that, pass --trust-code, or "
            "trust_code=True, or set CHUNKWISE_TRUST_CODE=1."
        )


def file_names(description: ModelDescription) -> list[str]:
    return [DESCRIPTION, WEIGHTS, *(encoder_file_name(each.digest) for each in description.encoders)]


def tested_twin(locate: Locator) -> Locator:
    return lambda name: locate(TESTED + name if name in (DESCRIPTION, WEIGHTS) else name)


def load_folder(folder: Path, name: str | None = None, version: int | None = None) -> Classifier:
    return load_files(folder.joinpath, name, version)


def load_files(
    locate: Locator,
    name: str | None = None,
    version: int | None = None,
    embedders: "Mapping[str, Embedder] | None" = None,
) -> Classifier:
    """`embedders` stand in for the encoders with those digests."""
    path = locate(DESCRIPTION)
    description = read_description(path)
    description = structs.replace(
        description, name=name or description.name, version=version or description.version
    )
    require_known(description.mail_rules or 0, MAIL_RULES_VERSION, f"--strip-mail in {path}")
    try:
        arrays = safetensors.numpy.load_file(locate(WEIGHTS))
        if arrays_sha256(arrays) != description.weights_sha256:
            raise ValueError("its weights do not match their checksum")
        _check_answers(description)
        predictor = _predictor(description, arrays)
        models: list[tuple[ModelDescription, Arrays]] = [(description, arrays)]
        if description.encoders:
            from chunkwise.pipeline.kinds.encoder import open_encoder
            from chunkwise.pipeline.predict.heads import WithHeads

            opened = {
                digest: (embedders or {}).get(digest)
                or open_encoder(locate(encoder_file_name(digest)), digest)
                for digest in (each.digest for each in description.encoders)
            }
            whole = WithHeads(predictor, description, arrays, opened)
            predictor = _cascaded(predictor, whole, description, arrays)
        if description.members:
            from chunkwise.pipeline.predict.ensembles import WithMembers, members_of

            models += members_of(description, arrays)
            predictor = WithMembers(predictor, [_predictor(*each) for each in models[1:]], description)
        keys = arrays.get("feature_keys", arrays.get(WORD_KEYS))
        tokenizer = description.configuration.get("tokenizer", TOKENIZER_VERSION)
        vocabulary = None if keys is None else Vocabulary(keys, tokenizer)
        categories = None
        if description.columns.categories:  # A model of texts loads faster without the modules for tables.
            from chunkwise.pipeline.predict.categories import KnownCategories

            known = (KnownCategories.of(each.columns.kind, each.configuration, own) for each, own in models)
            categories = next(filter(None, known), None)
        return Classifier(description, predictor, _neighbours(description, arrays), vocabulary, categories)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"The model in {path.parent} is damaged: {error}. Copy or export it again."
        ) from error


def _predictor(description: ModelDescription, arrays: Arrays) -> Predictor:
    place = model_entry(description.kind).predictor
    kind: Callable[..., Predictor] = resolve_name(f"chunkwise.pipeline.{place}")
    return kind(description, arrays)


def _cascaded(own: Predictor, whole: Predictor, description: ModelDescription, arrays: Arrays) -> Predictor:
    """`whole` is `own` with its heads."""
    if not (cascade := description.cascade):
        return whole
    from chunkwise.pipeline.predict.cascade import FIRST_STAGE, WordsFirst  # Words load faster without it.

    cascade.check(len(description.labels))
    if cascade.is_partial:
        return WordsFirst(own, whole, cascade)
    first = structs.replace(description, kind="linear", configuration=cascade.configuration)
    return WordsFirst(_predictor(first, under(FIRST_STAGE, arrays)), whole, cascade)


def _neighbours(description: ModelDescription, arrays: Arrays) -> Neighbours | None:
    if not (description.scope and description.encoders):
        return None
    dimensions = len(arrays[f"{description.encoders[0].digest}/centre"])
    if not len(vectors := checked(arrays, SCOPE_VECTORS, np.int8, None, dimensions)):
        raise ValueError("it has no vectors for its scope")
    return Neighbours(vectors)


def _check_answers(description: ModelDescription) -> None:
    if len(set(description.labels)) < max(len(description.labels), 2):
        raise ValueError("it needs at least two labels, and each only once")
    if not 0 < description.temperature < math.inf:
        raise ValueError(f"its temperature is {description.temperature}")
    description.target.check(len(description.labels))
    if scope := description.scope:
        is_sorted = scope.quantiles and (np.diff(scope.quantiles) >= 0).all()
        if not (is_sorted and scope.other_label in (None, *description.labels)):
            raise ValueError("its scope does not fit it")
