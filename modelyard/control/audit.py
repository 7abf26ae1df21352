"""The audit log, and the few marks that the loop keeps. Losing it costs history, and never a deployment."""

import json
import logging
import sqlite3
import threading
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from modelyard.plain import Json

MAX_OUTPUT = 200_000  # characters, from its end

# A database has had as many of these as its user_version says. Each only adds, so that the server that Swarm
# rolls back to can still use it.
_MIGRATIONS = [
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, action TEXT NOT NULL, actor TEXT NOT NULL, subjects TEXT NOT NULL,
        "commit" TEXT, plan TEXT, note TEXT NOT NULL, changes TEXT NOT NULL, status TEXT NOT NULL,
        error TEXT, output TEXT NOT NULL DEFAULT '', started TEXT NOT NULL, ended TEXT
    );
    CREATE TABLE marks (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    """
]
_SUMMARY = 'id, action, actor, subjects, "commit", note, status, error, started, ended'


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Audit:
    def __init__(self, path: Path, keep: int) -> None:
        self._keep, self._lock, self.was_damaged = keep, threading.Lock(), False
        try:
            self._database = _opened(path)
        except sqlite3.DatabaseError as error:
            logging.warning("%s cannot be read (%s). It is kept as .damaged.", path, error)
            self.was_damaged = True
            for part in path.parent.glob(f"{path.name}*"):
                part.replace(part.with_name(f"{path.stem}.damaged{part.name.removeprefix(path.name)}"))
            self._database = _opened(path)
        self._marks = {row["key"]: json.loads(row["value"]) for row in self._query("SELECT * FROM marks")}
        self._query("UPDATE runs SET status = 'interrupted', ended = ? WHERE ended IS NULL", now())

    def _query(self, statement: str, *values: object) -> list[Json]:
        """A full disk must not stop the loop that could mend it."""
        try:
            with self._lock:
                return [dict(row) for row in self._database.execute(statement, values)]
        except sqlite3.Error as error:
            logging.error("The audit database failed: %s", error)
            return []

    def begin(
        self,
        action: str,
        actor: str,
        subjects: list[str],
        commit: str | None = None,
        *,
        note: str = "",
        changes: str = "",
        plan: Json | None = None,
    ) -> int:
        columns = 'action, actor, subjects, "commit", plan, note, changes, status, started'
        values = (
            action,
            actor,
            json.dumps(subjects),
            commit,
            plan and json.dumps(plan),
            note,
            changes[:MAX_OUTPUT],
            now(),
        )
        added = self._query(
            f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, 'running', ?) RETURNING id", *values
        )
        number = int(added[0]["id"]) if added else 0
        self._query("DELETE FROM runs WHERE id <= ? AND ended IS NOT NULL", number - self._keep)
        return number

    def end(self, number: int, status: str, error: str | None = None, output: str = "") -> None:
        statement = "UPDATE runs SET status = ?, error = ?, output = ?, ended = ? WHERE id = ?"
        self._query(statement, status, error, output[-MAX_OUTPUT:], now(), number)

    def runs(self, limit: int, subject: str | None = None, before: int | None = None) -> list[Json]:
        about = "? IS NULL OR EXISTS (SELECT 1 FROM json_each(subjects) WHERE value = ?)"
        statement = f"SELECT {_SUMMARY} FROM runs WHERE ({about}) AND id < ? ORDER BY id DESC LIMIT ?"
        return [_decoded(row) for row in self._query(statement, subject, subject, before or 2**62, limit)]

    def run(self, number: int) -> Json | None:
        return next(map(_decoded, self._query("SELECT * FROM runs WHERE id = ?", number)), None)

    def mark(self, key: str) -> Any:
        return self._marks.get(key)

    def set_mark(self, key: str, value: Any) -> None:
        if self._marks.get(key) != value:
            self._marks[key] = value
            self._query("INSERT OR REPLACE INTO marks VALUES (?, ?)", key, json.dumps(value))


def _opened(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.execute("PRAGMA journal_mode = WAL")
    version = database.execute("PRAGMA user_version").fetchone()[0]
    for number, script in enumerate(_MIGRATIONS[version:], version + 1):
        database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")
    return database


def _decoded(row: Json) -> Json:
    return row | {key: json.loads(row[key]) for key in ("subjects", "plan") if row.get(key)}
