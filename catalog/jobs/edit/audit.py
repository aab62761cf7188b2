"""A second opinion on an edit. It shares no code with what makes the edit."""

import json
from decimal import Decimal
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from drydock.catalog.formats.checksums import mismatch, row_hashes
from drydock.catalog.formats.columns import DECIMAL, LEVELS, is_text, labels_of, plain, whole, words
from drydock.catalog.formats.families import SIZE_COLUMNS
from drydock.catalog.formats.identifiers import BAR_TYPE
from drydock.catalog.formats.instants import LAST_INSTANT
from drydock.catalog.formats.writer import Draft
from drydock.catalog.jobs.edit.options import Request

WIDE = pa.decimal256(40, 17)


class EditAudit:
    """Of one file. Unless it is `timed`, only names may change. Only `labelled` types round."""

    def __init__(self, request: Request, *, timed: bool = False, labelled: bool = False) -> None:
        self._old, self._new = request.old, request.new or request.old
        self._shift = request.shift if timed else 0
        self._places = request.precision._asdict() if timed and labelled else {}
        self._rounding = request.rounding and timed and labelled
        self.rounded = 0

    def require_draft(self, before: Draft, after: Draft) -> None:
        labels = labels_of(before.schema)
        expected = {key: self._expected(text) for key, text in labels.items()}
        if labels.get("bar_type") == self._old != self._new:
            expected["instrument_id"] = BAR_TYPE.sub(r"\1", self._new)
        for kind, places in self._places.items():
            if places is not None and f"{kind}_precision" in labels:
                expected[f"{kind}_precision"] = str(places)
        if {key: _parsed(text) for key, text in labels_of(after.schema).items()} != {
            key: _parsed(it) if isinstance(it, str) else it for key, it in expected.items()
        }:
            raise mismatch("the labels are not those asked for")
        for was, now in zip(before.coverage, after.coverage, strict=True):
            if now != sorted((0, was + self._shift, LAST_INSTANT))[1]:
                raise mismatch("the coverage did not move as the rows did")
        for old, new in zip_longest(before.rows, after.rows):
            self.require_rows(old, new)

    def require_rows(self, before: pa.Table | None, after: pa.Table | None) -> None:
        """Row for row, so that the order of ties counts too."""
        if before is None or after is None or before.shape != after.shape:
            raise mismatch("the edit lost or made rows or columns")
        for name in before.column_names:
            if not self._is_right(name, whole(before[name]), whole(after[name])):
                raise mismatch(f"the values of {name} are not those asked for")

    def _is_right(self, name: str, old: pa.Array, new: pa.Array) -> bool:
        if not old.is_valid().equals(new.is_valid()):
            return False
        if self._shift and name in ("ts_event", "ts_init"):
            moved = words(new.drop_null()) - words(old.drop_null())
            return bool((moved == self._shift % 2**64).all())
        if self._rounding and old.type == DECIMAL:
            return self._is_rounded("size" if name in SIZE_COLUMNS else "price", old, new)
        if self._rounding and old.type == LEVELS:
            ours, theirs = old.flatten(), new.flatten()
            return old.value_lengths().equals(new.value_lengths()) and all(
                self._is_right(it.name, ours.field(it.name), theirs.field(it.name))
                for it in ours.type
            )
        if self._new != self._old and is_text(old.type):
            return self._is_renamed(plain(old), plain(new))
        return old.equals(new) or np.array_equal(row_hashes(old), row_hashes(new))

    def _is_rounded(self, kind: str, old: pa.Array, new: pa.Array) -> bool:
        """By at most half a step. That they are on a step is checked of every file."""
        places = self._places.get(kind)
        half = Decimal(0) if places is None else Decimal(5).scaleb(-places - 1)
        moved = pc.abs(pc.subtract(old.cast(WIDE), new.cast(WIDE)))
        self.rounded += pc.sum(pc.not_equal(old, new), min_count=0).as_py()
        return not pc.any(pc.greater(moved, pa.scalar(half, WIDE))).as_py()

    def _is_renamed(self, old: pa.Array, new: pa.Array) -> bool:
        suspect = pc.or_(pc.not_equal(old, new), pc.match_substring(old, self._old))
        pairs = pa.table({"old": old, "new": new}).filter(suspect).group_by(["old", "new"])
        return all(
            repr(self._expected(pair["old"])) == repr(_parsed(pair["new"]))
            for pair in pairs.aggregate([]).to_pylist()
        )

    def _expected(self, text: str) -> object:
        return self._walked(_parsed(text))

    def _walked(self, value: object) -> object:
        if isinstance(value, dict):
            return {self._walked(key): self._walked(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._walked, value))
        if isinstance(value, str) and (bar := BAR_TYPE.fullmatch(value)) and bar[1] == self._old:
            return self._new + value[bar.end(1) :]
        return self._new if value == self._old else value


def _parsed(text: str) -> object:
    try:
        document = json.loads(text)
    except ValueError:
        return text
    return document if isinstance(document, dict | list) else text
