"""The files that an application may read: a folder, or another Git repository at a commit."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from modelyard import yamltree
from modelyard.cache import cached, locked
from modelyard.errors import ModelyardError
from modelyard.process import run
from modelyard.yamltree import Node


@dataclass(frozen=True)
class Checkout:
    """Nothing outside `root` can be read through it, by `..` or by a link, and nothing in `hidden`."""

    root: Path
    label: str = ""  # what messages put before a path
    hidden: frozenset[Path] = frozenset()
    commit: str | None = None
    stand_ins: Mapping[Path, bytes] = field(default_factory=dict)  # for `modelyard.testing`

    def name(self, path: str) -> str:
        return self.label + os.path.normpath(path)

    def locate(self, path: str) -> Path:
        found = Path(os.path.realpath(self.root / path.replace("\0", "")))
        if Path(path).is_absolute() or not found.is_relative_to(self.root.resolve()):
            raise ModelyardError(f"{path} is outside the application's own files. Move it in, and use a relative path.")
        if {".git", ".pulumi"} & set(found.relative_to(self.root.resolve()).parts) or any(
            found.is_relative_to(hidden) for hidden in self.hidden
        ):
            raise ModelyardError(f"{path} belongs to the stack. Only the stack file can pass it on, under `secrets`.")
        return found

    def inside(self, path: str) -> "Checkout":
        return replace(self, root=self.locate(path), label=f"{self.name(path)}/")

    def has(self, path: str) -> bool:
        return self._exists(self.locate(path))

    def _exists(self, found: Path) -> bool:
        # Path.is_file raises for a name that is too long.
        return found in self.stand_ins or os.path.isfile(found)  # noqa: PTH113

    def read(self, path: str) -> bytes:
        found = self.locate(path)
        if found in self.stand_ins:
            return self.stand_ins[found]
        if not self._exists(found):
            raise ModelyardError(f"{self.name(path)} is not a file. Check the path.")
        try:
            with found.open("rb") as file:
                content = file.read(yamltree.MAX_BYTES + 1)
        except OSError as error:
            raise ModelyardError(f"{self.name(path)} cannot be read: {error.strerror}.") from None
        if len(content) > yamltree.MAX_BYTES:
            raise ModelyardError(f"{self.name(path)} is larger than the limit of 1 MiB.")
        return content

    def text(self, path: str) -> str:
        return as_text(self.read(path), self.name(path))

    def yaml(self, path: str) -> Node:
        return yamltree.parse(self.read(path), self.name(path))


def as_text(content: bytes, name: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelyardError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


@contextmanager
def mirror_of(url: str) -> Iterator[Path]:
    with locked("repository", url) as mirror:
        if not (mirror / "HEAD").exists():
            run("git", "init", "--quiet", "--bare", mirror)
        for left_by_a_kill in [*mirror.glob("*.lock"), *mirror.glob("refs/**/*.lock")]:
            left_by_a_kill.unlink()
        yield mirror


def ancestors(url: str, commit: str) -> list[str]:
    """The nearest few, of a commit that has been fetched."""
    with mirror_of(url) as mirror:
        return git(mirror, "rev-list", "--first-parent", "--skip=1", "--max-count=10", commit).split()


def fetch(url: str, revision: str) -> Checkout:
    """Uses the user's own `git`, with its credentials. A whole commit id that is cached needs no network."""
    with mirror_of(url) as mirror:
        if not (re.fullmatch(r"[0-9a-f]{40}", revision) and commit_of(mirror, revision)):
            try:
                git(
                    mirror,
                    "fetch",
                    "--quiet",
                    "--prune",
                    "--",
                    url,
                    "+refs/heads/*:refs/heads/*",
                    "+refs/tags/*:refs/tags/*",
                )
            except ModelyardError as error:
                raise ModelyardError(f"{url} cannot be fetched. Check that `git clone` works on it. {error}") from None
        if not (commit := commit_of(mirror, revision)):
            raise ModelyardError(f"{url} has no revision '{revision}'. Name a branch, a tag or a commit.")
        folder = cached("commit", commit, lambda target: export(mirror, commit, target))
        os.utime(folder)
    return Checkout(folder, f"{Path(url).name.removesuffix('.git')}@{commit[:8]}:", commit=commit)


def commit_of(repository: Path, revision: str) -> str | None:
    try:
        return git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    except ModelyardError:
        return None


def export(repository: Path, commit: str, target: Path) -> None:
    """Writes the commit's files as they were committed, and leaves the repository's own index alone."""
    with tempfile.TemporaryDirectory() as scratch:
        options = ["-c", "core.autocrlf=false", f"--work-tree={target}"]
        git(repository, *options, "read-tree", "--reset", "-u", commit, GIT_INDEX_FILE=f"{scratch}/index")


def git(repository: Path, *arguments: str, **variables: str) -> str:
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_DIR": str(repository)} | variables
    return run("git", *arguments, env=environment, timeout=300)
