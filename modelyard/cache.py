"""Downloads and builds that are done once and kept."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def _root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "modelyard"


@contextmanager
def locked(what: str, recipe: object) -> Iterator[Path]:
    """The place in the cache for this recipe, for one process at a time. It may not exist yet."""
    root = _root()
    folder = root / f"{what}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]}"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (root / f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def cached(what: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """The folder that `build` filled. It is built again if `recipe` changed or the last build did not finish."""
    with locked(what, recipe) as folder:
        done = folder.with_name(f"{folder.name}.done")
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            done.touch()
        return folder


def forget(what: str, keep: int) -> None:
    """Removes all but the folders of this kind that were used last."""
    folders = sorted(
        (path for path in _root().glob(f"{what}-*") if path.is_dir()), key=lambda path: -path.stat().st_mtime
    )
    for folder in folders[keep:]:
        for suffix in ("done", "lock"):
            folder.with_name(f"{folder.name}.{suffix}").unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
