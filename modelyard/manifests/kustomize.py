"""A Kustomize folder, built by the user's own `kustomize` from a copy of only what it names."""

import os
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path

from modelyard.checkout import Checkout
from modelyard.errors import ModelyardError
from modelyard.manifests import reading
from modelyard.plain import Json
from modelyard.process import run

_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_LEAD_ELSEWHERE = ("resources", "bases", "components")  # any other file must be inside its folder
_NO_NETWORK = {"GIT_ALLOW_PROTOCOL": "none", "HTTP_PROXY": "http://127.0.0.1:9", "HTTPS_PROXY": "http://127.0.0.1:9"}


def build(files: Checkout, path: str) -> list[Json]:
    with tempfile.TemporaryDirectory() as scratch:
        for folder in _folders(files, path, set()):
            reading.copy_out(files, folder, Path(scratch))
        environment = {"PATH": os.environ["PATH"], "HOME": scratch} | _NO_NETWORK
        try:
            text = run("kustomize", "build", f"./{path}", cwd=scratch, env=environment, timeout=60)
        except ModelyardError as error:
            raise ModelyardError(str(error).replace(f"{scratch}/", "")) from None
    return reading.parse(text.encode(), f"{files.name(path)} (built)", is_generated=True)


def _folders(files: Checkout, path: str, seen: set[str]) -> Iterator[str]:
    if (folder := posixpath.normpath(path)) in seen:
        return
    seen.add(folder)
    if not (name := next((name for name in _NAMES if files.has(f"{folder}/{name}")), None)):
        raise ModelyardError(f"{files.name(folder)} has no kustomization.yaml. Check the path.")
    yield folder
    tree = files.yaml(f"{folder}/{name}")
    for entries in (tree.find([key]).value for key in _LEAD_ELSEWHERE):
        for entry in entries if isinstance(entries, list) else ():
            if files.locate(other := posixpath.join(folder, str(entry.value))).is_dir():
                yield from _folders(files, other, seen)
            elif not files.has(other):
                raise ModelyardError(f"{entry.place}: {entry.value} is not among the application's files. Copy it in.")
