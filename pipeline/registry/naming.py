"""`NAME`, `NAME@ALIAS` and `NAME/VERSION`."""

import re

from chunkwise.pipeline.errors import InputError
from chunkwise.pipeline.registry.versions import CHAMPION, Registry, Version
from chunkwise.pipeline.settings import NAME_PATTERN

_MODEL = re.compile(rf"(?P<name>{NAME_PATTERN.pattern})(?:@(?P<alias>[\w-]+)|/(?P<number>[0-9]{{1,9}}))?")


def find_version(registry: Registry, model: str, or_latest: bool = False) -> Version:
    """With `or_latest`, a bare name without a champion means its newest version."""
    match = _MODEL.fullmatch(model)
    if not match:
        raise InputError(
            f"{model!r} is not a model. Give NAME, NAME@ALIAS, NAME/VERSION or an exported folder."
        )
    name, alias, number = match["name"], match["alias"], match["number"]
    if (
        version := registry.version(name, int(number))
        if number
        else registry.aliased(name, alias or CHAMPION)
    ):
        return version
    latest = all_versions(registry, name)[-1]
    if or_latest and model == name:
        return latest
    lacks = f"version {number}" if number else f"alias {alias}" if alias else "champion yet"
    raise InputError(f"{name} has no {lacks}. Its newest version is {latest}; see `chunkwise models list`.")


def all_versions(registry: Registry, name: str) -> list[Version]:
    if NAME_PATTERN.fullmatch(name) and (versions := registry.versions(name)):
        return versions
    names = registry.names()
    known = (
        f"The registry has: {', '.join(names[:20])}." if names else "Train one with `chunkwise train SOURCE`."
    )
    raise InputError(f"There is no model named {name!r}. {known}")
