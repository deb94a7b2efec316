"""What calls to MLflow have in common: pages of results, codes of errors and the names of experiments."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# Unity Catalog also uses the second of each.
PRESENT, MISSING = ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS"), ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")


def experiment_of(model: str) -> str:
    return f"chunkwise/{model}"


def all_pages(search: Any, *arguments: object, **options: object) -> Iterator[Any]:
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, **options, page_token=page.token)
        yield from page


@contextmanager
def ignoring(*error_codes: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if getattr(error, "error_code", None) not in error_codes:
            raise
