"""The kinds of model. A new one is a new file and a line in this table."""

import importlib
import re
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.inputs.kind import IMAGE, TABLE, TEXT
from chunkwise.pipeline.models.protocol import ModelKind
from chunkwise.pipeline.setting_fields import flag_of

if TYPE_CHECKING:
    from chunkwise.pipeline.rows.stored import Rows
    from chunkwise.pipeline.settings import Settings

_MODULES = {"linear": "linear", **dict.fromkeys(("cnn", "lstm", "gru", "mlp", "convnet"), "neural")}
_USUAL = {TEXT: "linear", TABLE: "linear", IMAGE: "convnet"}
_FACTORY = re.compile(r"\w+(\.\w+)*:\w+")


def is_users_code(name: str) -> bool:
    return bool(_FACTORY.fullmatch(name))


def model_kind(name: str) -> ModelKind:
    if name not in _MODULES and not is_users_code(name):
        raise InputError(
            f"--model must be one of {', '.join(_MODULES)} or package.module:factory, not {name!r}. If a "
            "later release made this model, upgrade chunkwise."
        )
    return cast(
        ModelKind,
        importlib.import_module(f"{__name__}.{_MODULES.get(name, 'neural')}.model").kind_named(name),
    )


def with_model_defaults(settings: "Settings", rows: "Rows") -> "Settings":
    name, input_kind = settings.model or _USUAL[rows.kind], rows.kind
    defaults = model_kind(name).defaults(rows, settings)
    if defaults is None:
        raise InputError(
            f"--model {name} does not take {input_kind}s. Leave it out, or give {_USUAL[input_kind]}."
        )
    for each in settings.declared():
        if each.metadata.get("by_model") and each.name not in defaults and getattr(settings, each.name):
            raise InputError(
                f"{flag_of(each)} does not apply to the model {name} on {input_kind}s. Leave it out."
            )
    unset = {key: value for key, value in defaults.items() if getattr(settings, key) is None}
    return replace(settings, model=name, **unset)
