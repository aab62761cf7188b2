"""Comparing a migrated catalog, as Nautilus reads it, with a fixture's `expected.json`."""

import json
from decimal import Decimal, InvalidOperation

from drydock.catalog.formats.families import FAMILIES
from drydock.catalog.formats.intervals import Interval, missing
from support import nautilus
from support.custom_classes import read_custom

RENAMED_TYPES = {"OrderBookDepth10": "OrderBookDepth"}
RENAMED_VALUES = {"BUYER": "BUY", "SELLER": "SELL", "NO_ORDER_SIDE": None}
RENAMED_KEYS = {
    "tick_scheme_name": "tick_scheme",
    "reported": "is_reported",
    "duration_ns": "duration",
    "peak_qty": "peak_quantity",
    "expire_time_ns": "expire_time",
}
AMOUNTS = ("total", "locked", "free", "initial", "maintenance")
NOT_SET = ({}, "NO_TRIGGER", "NO_TRAILING_OFFSET", "NO_CONTINGENCY")
NOT_STORED = {"type", "maker_fee", "taker_fee", "off_grid_raw"}


def load_expected(case):
    return json.loads((case / "expected.json").read_text(encoding="utf-8"))


def differences(root, expected):
    """Call this through `isolated` for custom data, whose classes register for good."""
    problems, covered = [], set()
    for group in expected["groups"]:
        type_name = RENAMED_TYPES.get(group["type"], group["type"])
        if type_name in FAMILIES:
            rows = nautilus.read_rows(root, type_name, group["identifier"])
            # A query for an instrument gives every class that has the ID.
            rows = [row for row in rows if row.get("type", type_name) == type_name]
        else:
            rows = read_custom(root, type_name, group["identifier"])
            type_name = f"custom/{type_name}"
        problems += _row_differences(group, rows)
        covered |= set(nautilus.intervals(root, type_name, group["identifier"]))
    return problems + _coverage_differences(expected["files"], covered)


def _row_differences(group, rows):
    if len(rows) != len(group["rows"]):
        return [f"{group['identifier']}: {len(rows)} rows, expected {len(group['rows'])}"]
    skipped = NOT_STORED | set(group.get("keys_without_column", []))
    skipped -= {"balances", "margins"}
    problems = []
    for wanted, found in zip(group["rows"], rows, strict=True):
        for key, value in LAID_OUT.get(group["type"], dict)(wanted).items():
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


def _with_currencies(account):
    def money(entry):
        bare = [key for key in AMOUNTS if " " not in entry.get(key, " ")]
        return entry | {key: f"{entry[key]} {entry['currency']}" for key in bare}

    if account["base_currency"] == "None":  # The pyo3 `to_dict` says so. Its file has a null.
        account = account | {"base_currency": None}
    return account | {key: list(map(money, account[key])) for key in ("balances", "margins")}


def _without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}


def _side_by_name(trade):
    """The Cython class's `to_dict` gives the side's number, though its file has the name."""
    return trade | {"aggressor_side": trade["aggressor_side"].replace("1", "BUY")}


# An expected row, laid out as the current format has it.
LAID_OUT = {
    "OrderBookDepth10": _occupied,
    "AccountState": _with_currencies,
    "OrderInitialized": lambda row: _without(row, "options") | row["options"],
    "PositionOpened": lambda row: _without(row, "peak_qty", "duration_ns"),
    "BSPOrderBookDelta": lambda row: row | row["order"],
    "HyperliquidPublicTrade": _side_by_name,
}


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


def decoded_differences(root, expected, scratch):
    """The differences once Nautilus's migrator has decoded every record and written it again.

    Its record queries return the stored columns, so they alone would accept anything.
    """
    currency = nautilus.model.Currency  # The fixtures have one that is not built in.
    currency.register(currency("ZZTOP", 8, 0, "ZZTOP", nautilus.model.CurrencyType.CRYPTO))
    scratch.mkdir()
    nautilus.open_catalog(scratch).migrate_from_legacy_parquet_path(str(root))
    return differences(root, expected) + differences(scratch, expected)
