"""A `where` clause, in the DataFusion SQL that Nautilus users write."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from drydock.catalog.errors import DataError, RefusedError
from drydock.catalog.formats.columns import DECIMAL, SCALE, TIMESTAMP, whole
from drydock.catalog.formats.instants import LAST_INSTANT, parse_instant
from drydock.catalog.formats.intervals import Interval

# DataFusion recurses over the expression, and a deep one would overflow its stack.
MAX_OPERATORS = 500
TABLE = "rows"
TEXT = r"'(?:[^']|'')*'"
TOKEN = re.compile(rf'{TEXT}|"(?:[^"]|"")*"|\w+')
OPERATOR = re.compile(r"[-+*/%|&^]|[<>=!~]+|::|\b(?:and|or|is|like|in|between)\b", re.IGNORECASE)
COMPARISON = r"\s*(?:[<>!]?=|<>?|>)\s*"
COMPARED_TO = rf"(?:{COMPARISON}|\s+(?:not\s+)?(?:between\s+|in\s*\(\s*))"
# The product of two decimals of 16 places overflows 128 bits at under two million.
WIDE_DECIMAL = pa.decimal256(38, SCALE)


class Predicate:
    """One boolean expression over a table's columns. Never a statement, so it reaches no file."""

    def __init__(self, sql: str, schema: pa.Schema) -> None:
        import datafusion

        self._sql = sql
        bare = re.sub(TEXT, "''", sql)
        if len(OPERATOR.findall(bare)) > MAX_OPERATORS:
            raise RefusedError(f"The filter has over {MAX_OPERATORS} operators. Use IN (...).")
        config = datafusion.SessionConfig().with_target_partitions(1)
        config.set("datafusion.sql_parser.parse_float_as_decimal", "true")
        self._session = datafusion.SessionContext(config)
        self._multiplies = "*" in bare or "/" in bare
        self._expression = self._parse(schema)
        mentioned = (name for name in schema.names if name.replace('"', '""') in sql)
        named = {token.lower() for token in TOKEN.findall(sql)}.intersection(schema.names)
        self.columns = list({"ts_init", *named, *mentioned})

    @property
    def bounds(self) -> Interval:
        """An interval of `ts_init` that no row outside can match. Its ends may be crossed."""
        start, end = 0, LAST_INSTANT
        for operator, value in _conditions_on_ts_init(self._expression.expr):
            with suppress(RefusedError):  # Then it prunes nothing.
                instant = parse_instant(value)
                if operator in ("=", ">=", ">"):
                    start = max(start, instant + (operator == ">"))
                if operator in ("=", "<=", "<"):
                    end = min(end, instant - (operator == "<"))
        return Interval(start, end)

    def matches(self, table: pa.Table) -> pa.Array:
        try:
            with self._frame(table.select(self.columns).combine_chunks()) as frame:
                return whole(frame.select(self._expression).to_arrow_table().column(0))
        except Exception as error:  # DataFusion raises nothing narrower.
            raise DataError(f"The filter {self._sql!r} failed: {_cause(error)}") from error

    def _parse(self, schema: pa.Schema) -> Any:
        """DataFusion does not compare instants with integers, so those instants are cast.

        First only where an integer stands right beside one, then wherever text does not.
        """
        instants = {field.name for field in schema if field.type == TIMESTAMP}
        errors = []
        with self._frame(schema.empty_table()) as frame:
            for everywhere in (False, True):
                try:
                    sql = _as_integers(self._sql, instants, everywhere)
                    expression = frame.parse_sql_expr(sql)
                    selected = frame.select(expression)
                    kind = selected.to_arrow_table().column(0).type
                except Exception as error:
                    errors.append(error)
                    continue
                [source] = selected.logical_plan().inputs()
                if source.display().startswith("WindowAggr"):  # It would see only one batch.
                    raise self._refusal("a window function compares several rows.", schema)
                if kind != pa.bool_():
                    raise self._refusal(f"it gives {kind}, not true or false.", schema)
                return expression
        raise self._refusal(_cause(errors[0]), schema) from errors[0]

    def _refusal(self, cause: str, schema: pa.Schema) -> RefusedError:
        return RefusedError(
            f"{self._sql!r:.200} is not a filter: {cause} "
            f"Give an SQL condition on {', '.join(schema.names)}."
        )

    @contextmanager
    def _frame(self, table: pa.Table) -> Iterator[Any]:
        fields = [
            pa.field(f.name, WIDE_DECIMAL if self._multiplies and f.type == DECIMAL else f.type)
            for f in table.schema
        ]
        try:
            yield self._session.from_arrow(table.cast(pa.schema(fields)), TABLE)
        finally:
            self._session.deregister_table(TABLE)


def _as_integers(sql: str, instants: set[str], everywhere: bool) -> str:
    def beside(token: re.Match[str], operand: str) -> bool:
        after = re.match(COMPARED_TO + operand, sql[token.end() :], re.IGNORECASE)
        before = sql[max(token.start() - 80, 0) : token.start()]
        return bool(after or re.search(f"{operand}{COMPARISON}$", before))

    def cast(token: re.Match[str]) -> str:
        name = token[0][1:-1] if token[0].startswith('"') else token[0].lower()
        if name in instants and (not beside(token, "'") if everywhere else beside(token, r"\b\d+")):
            return f"CAST({token[0]} AS BIGINT)"
        return token[0]

    return TOKEN.sub(cast, sql)


def _conditions_on_ts_init(expression: Any) -> Iterator[tuple[str, int | str]]:
    """The comparisons of `ts_init` with a literal that every matching row satisfies."""
    compared = []
    if expression.variant_name() == "BinaryExpr":
        node = expression.to_variant()
        if node.op() == "AND":
            yield from _conditions_on_ts_init(node.left())
            yield from _conditions_on_ts_init(node.right())
        mirrored = node.op().translate(str.maketrans("<>", "><"))
        compared = [(node.left(), node.op(), node.right()), (node.right(), mirrored, node.left())]
    elif expression.variant_name() == "Between" and not (node := expression.to_variant()).negated():
        compared = [(node.expr(), ">=", node.low()), (node.expr(), "<=", node.high())]
    for column, operator, literal in compared:
        name = column.canonical_name().replace(f"{TABLE}.", "")
        kind = literal.variant_name() == "Literal" and literal.to_variant().data_type()
        if name in ("ts_init", "CAST(ts_init AS Int64)") and kind in ("Int64", "Utf8"):
            yield operator, literal.python_value()


def _cause(error: Exception) -> str:
    """DataFusion's message without its preamble and its internal table name."""
    text = str(error).rpartition("caused by\n")[2].removeprefix("DataFusion error: ")
    return text.partition("\n")[0].replace(f"{TABLE}.", "").rstrip(".") + "."
