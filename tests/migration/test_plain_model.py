"""The vectorised conversion against one written with plain integers."""

from decimal import Context, Decimal
from fractions import Fraction

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from drydock.catalog.dataset.instruments import Instruments
from drydock.catalog.formats.checksums import Checksums
from drydock.catalog.formats.columns import DECIMAL
from drydock.catalog.formats.families import Precision
from drydock.catalog.formats.fixed_point import off_step
from drydock.catalog.formats.legacy_layouts import locate
from drydock.catalog.formats.spool import Workspace
from drydock.catalog.legacy.alterations import Alterations, Altered
from drydock.catalog.legacy.conversion import convert
from drydock.catalog.legacy.origin import recognise
from support.legacy import legacy_table, raws

EXACT = Context(prec=60)
LIMITS = {"price": 17_014_118_346_046 * 10**16, "size": 34_028_236_692_093 * 10**16}
layouts = st.sampled_from(["wide", "narrow", "integer"])


def undefined(kind, layout):
    return 2 ** ((128 if layout == "wide" else 64) - (kind == "price")) - 1


@st.composite
def raw_values(draw, kind, layout):
    """On a step, just off one, at the edge of the noise, at a limit, or anything at all."""
    greatest = LIMITS[kind] if layout == "wide" else undefined(kind, layout) - 1
    least = -greatest if kind == "price" else 0
    step = 10 ** draw(st.integers(0, 16 if layout == "wide" else 9))
    bound = min(greatest, 10 ** draw(st.integers(0, 30)))
    on_step = draw(st.integers(max(least, -bound), bound)) // step * step
    edge = abs(on_step) >> 50
    nudge = draw(st.sampled_from([0, 0, 0, 1, -1, 2, edge, edge + 1, -edge, step // 2, 2**64]))
    special = st.sampled_from([least, greatest, 0, 1, undefined(kind, layout)])
    return draw(st.one_of(*[st.just(max(least, min(greatest, on_step + nudge)))] * 4, special))


def nearest(raw, precision):
    step = 10 ** (16 - precision)
    return (abs(raw) + step // 2) // step * step * (-1 if raw < 0 else 1)


def plain_conversion(values, kind, layout, label):
    """The decimals, their label, and how many were snapped."""
    unit = 1 if layout == "wide" else 10**7
    scaled = [None if raw == undefined(kind, layout) else raw * unit for raw in values]

    def fits(raw, precision):
        step = nearest(raw, precision)
        noise = max(Fraction(abs(raw), 2**50), 0 if layout == "wide" else unit)
        return step == raw or (step != 0 and abs(step - raw) <= noise)

    present = [raw for raw in scaled if raw is not None]
    precision = next(p for p in range(label, 17) if all(fits(raw, p) for raw in present))
    decimals = [
        r if r is None else Decimal(nearest(r, precision)).scaleb(-16, EXACT) for r in scaled
    ]
    return decimals, precision, sum(nearest(raw, precision) != raw for raw in present)


def converted(directory, table, tmp_path_factory):
    alterations = Alterations()
    origin = recognise(locate(directory), table.schema)
    halves = [table.slice(0, 2), table.slice(2)]
    workspace = Workspace(tmp_path_factory.getbasetemp())
    (series,) = convert(origin, halves, Instruments(), workspace, alterations)
    result = pa.concat_tables(series.rows)
    written = Checksums()
    written.add(result)
    series.expected.require_in(written)
    snapped = sum(count for (what, _), count in alterations.items() if what is Altered.SNAPPED)
    return result, Precision.of(series.schema), snapped


@settings(max_examples=300)
@given(st.data(), layouts, st.integers(1, 16), st.integers(0, 16), st.integers(1, 5))
def test_deltas(tmp_path_factory, data, layout, price_label, size_label, rows):
    prices, sizes = (
        data.draw(st.lists(raw_values(kind, layout), min_size=rows, max_size=rows))
        for kind in ("price", "size")
    )
    actions = data.draw(st.lists(st.integers(1, 4), min_size=rows, max_size=rows))
    columns = {
        "action": pa.array(actions, pa.uint8()),
        "side": pa.array([action % 3 for action in actions], pa.uint8()),
        "price": raws(prices, True, layout),
        "size": raws(sizes, False, layout),
        "order_id": pa.array([2**64 - 1] * rows, pa.uint64()),
        "flags": pa.array([255] * rows, pa.uint8()),
        "sequence": pa.array(range(rows), pa.uint64()),
    }
    times = [0, 2**63 - 1, 1, 2**53 + 1, 5][:rows]
    table = legacy_table(columns, times, precision=(price_label, size_label))

    result, precision, snapped = converted("order_book_deltas/X", table, tmp_path_factory)

    price = plain_conversion(prices, "price", layout, price_label)
    size = plain_conversion(sizes, "size", layout, size_label)
    assert (result["price"].to_pylist(), result["size"].to_pylist()) == (price[0], size[0])
    assert (precision, snapped) == ((price[1], size[1]), price[2] + size[2])
    names = {1: "ADD", 2: "UPDATE", 3: "DELETE", 4: "CLEAR"}
    assert result["action"].to_pylist() == [names[action] for action in actions]
    assert result["ts_init"].cast(pa.int64()).to_pylist() == times
    assert result["order_id"].to_pylist() == [2**64 - 1] * rows


@given(st.data(), layouts)
def test_depths(tmp_path_factory, data, layout):
    rows, unit = 3, 10**16 if layout == "wide" else 10**9
    prices = st.sampled_from([0, unit, -3 * unit, 7 * unit + 1, undefined("price", layout)])
    sizes = st.sampled_from([0, unit, unit, 2 * unit, undefined("size", layout)])
    columns, wanted = {}, {side: [[] for _ in range(rows)] for side in ("bids", "asks")}
    for side in ("bid", "ask"):
        for slot in range(10):
            levels = data.draw(st.lists(st.tuples(prices, sizes), min_size=rows, max_size=rows))
            columns[f"{side}_price_{slot}"] = raws([price for price, _ in levels], True, layout)
            columns[f"{side}_size_{slot}"] = raws([size for _, size in levels], False, layout)
            columns[f"{side}_count_{slot}"] = pa.array([slot] * rows, pa.uint32())
            for row, (price, size) in enumerate(levels):
                if price != undefined("price", layout) and size not in (
                    0,
                    undefined("size", layout),
                ):
                    level = {"price": price // unit, "size": size // unit, "count": slot}
                    wanted[f"{side}s"][row].append(level | {"order_id": 0})
    columns |= {
        "flags": pa.array([0] * rows, pa.uint8()),
        "sequence": pa.array([0] * rows, pa.uint64()),
    }

    table = legacy_table(columns, range(rows))
    result, precision, _ = converted("order_book_depth10/X", table, tmp_path_factory)

    assert result.select(["bids", "asks"]).to_pydict() == wanted
    assert precision == (2, 0)


@settings(max_examples=300)
@given(st.lists(raw_values("price", "wide"), max_size=8), st.integers(0, 16))
def test_the_step_check_agrees_with_division(values, precision):
    values = [raw for raw in values if raw != undefined("price", "wide")]
    wanted = [row for row, raw in enumerate(values) if raw % 10 ** (16 - precision)]
    assert off_step(raws(values).view(DECIMAL), precision).tolist() == wanted
