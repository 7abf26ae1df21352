"""Which parts of a service's canonical form are secret.

A part is a field, such as `args`, or one entry of a free-text map, such as `env.TOKEN`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from modelyard.plain import Json

FREE_TEXT_MAPS = ("env", "labels", "containerLabels")
_OTHER_TEXT = ("command", "args", "healthcheck", "logging", "mounts")


def entries(form: Json) -> list[str]:
    return sorted(f"{field}.{key}" for field in FREE_TEXT_MAPS for key in form.get(field, {}))


def wrap_parts(form: Json, secret: Collection[str], wrap: Callable[[Any], Any]) -> Json:
    """The program and `read` both wrap with this. To Pulumi, a secret at another depth would be a change."""

    def wrapped(part: str, value: Any) -> Any:
        if part in FREE_TEXT_MAPS:
            return {key: wrapped(f"{part}.{key}", entry) for key, entry in value.items()}
        return wrap(value) if part in secret else value

    return {field: wrapped(field, value) for field, value in form.items()}


def _by_part(form: Json) -> Json:
    fields = {field: value for field, value in form.items() if field not in FREE_TEXT_MAPS}
    return fields | {f"{field}.{key}": value for field in FREE_TEXT_MAPS for key, value in form.get(field, {}).items()}


def parts_holding(form: Json, secrets: Collection[str]) -> frozenset[str]:
    """A short secret counts only as a whole value, or it would be found everywhere."""
    free_text = {field: form[field] for field in (*FREE_TEXT_MAPS, *_OTHER_TEXT) if field in form}
    return frozenset(
        part
        for part, value in _by_part(free_text).items()
        for text in _texts(value)
        if text in secrets or any(len(secret) > 5 and secret in text for secret in secrets)
    )


def secret_texts(form: Json, secret: Collection[str]) -> list[str]:
    return [text for part, value in _by_part(form).items() if part in secret for text in _texts(value)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Works line by line, since a log may hold only some lines of a secret."""
    lines = {line.strip() for secret in secrets for line in secret.splitlines()}
    for line in sorted(lines, key=len, reverse=True):
        if len(line) > 2:  # a lone brace tells nothing, and hiding each would hide the text
            text = text.replace(line, "[secret]")
    return text
