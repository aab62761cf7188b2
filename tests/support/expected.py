"""Comparing a migrated catalog, as Nautilus reads it, with a fixture's `expected.json`."""

import json
from decimal import Decimal, InvalidOperation

from drydock.catalog.formats.intervals import Interval, missing
from support import nautilus

RENAMED_TYPES = {"OrderBookDepth10": "OrderBookDepth"}
RENAMED_VALUES = {"BUYER": "BUY", "SELLER": "SELL", "NO_ORDER_SIDE": None}
RENAMED_KEYS = {"tick_scheme_name": "tick_scheme"}
NOT_SET = ({}, "NO_TRIGGER", "NO_TRAILING_OFFSET", "NO_CONTINGENCY")
NOT_STORED = {"type", "maker_fee", "taker_fee", "off_grid_raw"}


def load_expected(case):
    return json.loads((case / "expected.json").read_text(encoding="utf-8"))


def differences(root, expected):
    problems, covered = [], set()
    for group in expected["groups"]:
        type_name = RENAMED_TYPES.get(group["type"], group["type"])
        rows = nautilus.read_rows(root, type_name, group["identifier"])
        problems += _row_differences(group, rows)
        covered |= set(nautilus.intervals(root, type_name, group["identifier"]))
    return problems + _coverage_differences(expected["files"], covered)


def _row_differences(group, rows):
    if len(rows) != len(group["rows"]):
        return [f"{group['identifier']}: {len(rows)} rows, expected {len(group['rows'])}"]
    skipped = NOT_STORED | set(group.get("keys_without_column", []))
    problems = []
    for wanted, found in zip(group["rows"], rows, strict=True):
        if group["type"] == "OrderBookDepth10":
            wanted = _occupied(wanted)
        for key, value in wanted.items():
            actual = found.get(key, found.get(RENAMED_KEYS.get(key)))
            if key not in skipped and not same(value, actual):
                problems.append(f"{key}: {actual!r}, expected {value!r}")
    return problems


def _coverage_differences(files, covered):
    named = {tuple(file["interval"]) for file in files if file["interval"]}
    spans = [Interval(*span) for span in named]
    lost = [(a, b) for a, b in named if not any(c <= a and b <= d for c, d in covered)]
    invented = all(file["interval"] for file in files) and any(
        missing(Interval(*span), spans) for span in covered
    )
    return [f"coverage {sorted(covered)}, expected {sorted(named)}"] if lost or invented else []


def _occupied(depth):
    """Without padding, and without the order IDs that legacy files never stored."""
    depth = dict(depth)
    for side in ("bid", "ask"):
        levels = zip(depth[f"{side}s"], depth[f"{side}_counts"], strict=True)
        kept = [(o, n) for o, n in levels if o["price"] is not None and Decimal(o["size"])]
        depth[f"{side}s"] = [{"price": o["price"], "size": o["size"]} for o, _ in kept]
        depth[f"{side}_counts"] = [count for _, count in kept]
    return depth


def same(wanted, found):
    """Equal as values: spellings of one number, renamed enums and JSON text all count as equal."""
    if isinstance(found, str) and isinstance(wanted, dict | list):
        found = json.loads(found)
    if isinstance(wanted, dict):
        if not wanted or not isinstance(found, dict):
            return not wanted and not found
        return all(same(item, found.get(key)) for key, item in wanted.items() if key != "type")
    if isinstance(wanted, list):
        return (
            isinstance(found, list) and len(wanted) == len(found) and all(map(same, wanted, found))
        )
    if wanted == found or RENAMED_VALUES.get(wanted, wanted) == found:
        return True
    if wanted is None:
        return found in NOT_SET
    (number, *unit), (other, *other_unit) = str(wanted).split(" "), str(found).split(" ")
    try:
        return Decimal(number) == Decimal(other) and unit == other_unit
    except InvalidOperation:
        return False
