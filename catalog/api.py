"""A catalog as one object. Each method hands over to the module that does the work."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from functools import partialmethod, wraps
from inspect import Parameter, signature
from typing import Concatenate, ParamSpec, TypeVar, Unpack, cast

import pyarrow as pa

from drydock.catalog.cache.store import through_cache
from drydock.catalog.dataset.selection import Names, sole
from drydock.catalog.engine.options import Verb, declared, documented
from drydock.catalog.formats.instants import Instant
from drydock.catalog.formats.intervals import Interval
from drydock.catalog.jobs.check.accept import accept
from drydock.catalog.jobs.check.job import check
from drydock.catalog.jobs.consolidate.job import consolidate
from drydock.catalog.jobs.delete import delete_range
from drydock.catalog.jobs.edit.job import edit
from drydock.catalog.jobs.history import history
from drydock.catalog.jobs.inspect.inventory import inspect
from drydock.catalog.jobs.repair import repair
from drydock.catalog.jobs.reset_names import reset_names
from drydock.catalog.jobs.vacuum import vacuum
from drydock.catalog.jobs.write.extension import extend_coverage
from drydock.catalog.jobs.write.intake import Tabular
from drydock.catalog.jobs.write.objects import custom_type_of
from drydock.catalog.jobs.write.settings import encoding_for, row_count
from drydock.catalog.jobs.write.write import WriteOptions, WriteReport, write
from drydock.catalog.legacy import kept
from drydock.catalog.query import coverage, reading
from drydock.catalog.query.scan import Query
from drydock.catalog.snapshots import verbs as snapshot_verbs
from drydock.catalog.snapshots.listing import Choice
from drydock.catalog.snapshots.taking import pinned
from drydock.catalog.storage.locations import Location, StorageOptions, open_store
from drydock.catalog.undo import undo

P = ParamSpec("P")
R = TypeVar("R")

NOT_SHOWN = ("catalog", "options", "steps", "pool")
"""What a `Catalog` supplies itself, and what only commands and flows pass."""


def _custom(type_name: object) -> str:
    """From a name, a `DataType` or a `NautilusDataType`."""
    return f"custom/{getattr(type_name, 'type_name', type_name)}"


def _method(job: Callable[Concatenate[Location, P], R]) -> Callable[Concatenate[Catalog, P], R]:
    """A job on this catalog, with the job's own parameters and help."""

    @wraps(job)
    def method(self: Catalog, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return job(self.store, *args, **kwargs)

    verb = cast("Verb[..., R]", job)
    helps = {
        one.name: one.option.help for one in declared(verb.options) if one.name not in NOT_SHOWN
    }
    whole = signature(job)
    shown = [it for it in whole.parameters.values() if it.name not in NOT_SHOWN]
    own = Parameter("self", Parameter.POSITIONAL_ONLY)
    vars(method)["__signature__"] = whole.replace(parameters=[own, *shown])
    method.__doc__ = documented(verb.summary, helps)
    return method


class Catalog:
    """A NautilusTrader Parquet catalog at a path or URI. Opening it creates nothing."""

    def __init__(
        self,
        location: Location,
        storage_options: StorageOptions = None,
        *,
        batch_size: int | None = None,
        compression: str | int | None = None,
        max_row_group_size: int | None = None,
        params: Mapping[str, object] | None = None,
    ) -> None:
        self.batch_size = row_count("batch_size", batch_size, reading.DEFAULT_BATCH_SIZE)
        self.encoding = encoding_for(compression, max_row_group_size, params)
        self.store = open_store(location, storage_options)

    def __repr__(self) -> str:
        return f"Catalog({self.store.uri!r})"

    # Writing

    def write(
        self,
        data_type: str,
        data: Tabular,
        identifier: str | None = None,
        **options: Unpack[WriteOptions],
    ) -> WriteReport:
        """Add one identifier's rows, in `ts_init` order, as one verified file."""
        return write(self.store, data_type, data, identifier, encoding=self.encoding, **options)

    write_quote_ticks = partialmethod(write, "quotes")
    write_trade_ticks = partialmethod(write, "trades")
    write_bars = partialmethod(write, "bars")
    write_order_book_deltas = partialmethod(write, "order_book_deltas")
    write_order_book_depths = partialmethod(write, "order_book_depths")
    write_mark_price_updates = partialmethod(write, "mark_prices")
    write_index_price_updates = partialmethod(write, "index_prices")
    write_funding_rate_updates = partialmethod(write, "funding_rates")
    write_instrument_statuses = partialmethod(write, "instrument_status")
    write_instrument_closes = partialmethod(write, "instrument_closes")
    write_option_greeks = partialmethod(write, "option_greeks")
    write_instruments = partialmethod(write, "instruments")

    def write_custom_data(
        self,
        type_name: str | Sequence[object],
        data: Tabular = None,
        identifier: str | None = None,
        **options: Unpack[WriteOptions],
    ) -> WriteReport:
        """As in Nautilus, a list of its objects needs no type name before it."""
        if isinstance(type_name, list | tuple):
            type_name, data = custom_type_of(type_name), type_name
        return self.write(_custom(type_name), data, identifier, **options)

    def extend_coverage(
        self, data_type: str, identifier: str | None, start: Instant, end: Instant
    ) -> WriteReport:
        """Record a span as known to be empty, in the name of the file that it touches."""
        return extend_coverage(
            self.store, data_type, sole(identifier), Interval.between(start, end)
        )

    # Reading

    def query(
        self,
        data_type: str,
        identifiers: Names = None,
        start: Instant | None = None,
        end: Instant | None = None,
        where: str | None = None,
        *,
        columns: Names = None,
        files: Names = None,
        floats: bool = False,
    ) -> pa.Table:
        """Rows in `ts_init` order, with their `identifier`. The bounds are inclusive."""
        query = Query.of(data_type, identifiers, start, end, where, files, columns)
        return reading.read_table(through_cache(self.store), query, floats)

    query_quote_ticks = partialmethod(query, "quotes")
    query_trade_ticks = partialmethod(query, "trades")
    query_bars = partialmethod(query, "bars")
    query_order_book_deltas = partialmethod(query, "order_book_deltas")
    query_order_book_depths = partialmethod(query, "order_book_depths")
    query_mark_price_updates = partialmethod(query, "mark_prices")
    query_index_price_updates = partialmethod(query, "index_prices")
    query_funding_rate_updates = partialmethod(query, "funding_rates")
    query_instrument_statuses = partialmethod(query, "instrument_status")
    query_instrument_closes = partialmethod(query, "instrument_closes")
    query_option_greeks = partialmethod(query, "option_greeks")
    query_instruments = partialmethod(query, "instruments")

    def query_custom_data(
        self,
        type_name: str,
        identifiers: Names = None,
        start: Instant | None = None,
        end: Instant | None = None,
        where: str | None = None,
        *,
        columns: Names = None,
        files: Names = None,
        floats: bool = False,
    ) -> pa.Table:
        data_type = _custom(type_name)
        return self.query(
            data_type, identifiers, start, end, where, columns=columns, files=files, floats=floats
        )

    def stream(
        self,
        data_type: str,
        identifiers: Names = None,
        start: Instant | None = None,
        end: Instant | None = None,
        where: str | None = None,
        *,
        columns: Names = None,
        files: Names = None,
        floats: bool = False,
    ) -> pa.RecordBatchReader:
        """`query`, in batches of at most `batch_size` rows."""
        query = Query.of(data_type, identifiers, start, end, where, files, columns)
        return reading.read_stream(through_cache(self.store), [query], floats, self.batch_size)

    def replay(
        self, *selections: reading.DataSelection, floats: bool = False
    ) -> pa.RecordBatchReader:
        """The rows that a backtest would load, as one stream merged by `ts_init`."""
        queries = list(map(reading.query_for, selections))
        return reading.read_stream(through_cache(self.store), queries, floats, self.batch_size)

    def intervals(self, data_type: str, identifier: str | None = None) -> list[Interval]:
        """The coverage in each file's name."""
        return coverage.intervals(self.store, data_type, sole(identifier))

    def missing_intervals(
        self, data_type: str, identifier: str | None, start: Instant, end: Instant
    ) -> list[Interval]:
        """The parts of a span that no file's name covers. Between time bars, those with a close."""
        wanted = Interval.between(start, end)
        return coverage.missing_intervals(self.store, data_type, sole(identifier), wanted)

    def first_timestamp(self, data_type: str, identifier: str | None = None) -> int | None:
        return coverage.end_row(self.store, data_type, sole(identifier), last=False)

    def last_timestamp(self, data_type: str, identifier: str | None = None) -> int | None:
        return coverage.end_row(self.store, data_type, sole(identifier), last=True)

    def fee_rates(self) -> dict[str, tuple[Decimal, Decimal]]:
        """By instrument ID, the maker and taker rates that its 1.x definition held."""
        return kept.fee_rates(self.store)

    inspect = _method(inspect)
    check = _method(check)
    accept = _method(accept)

    # Snapshots

    def pinned(
        self,
        types: Names = None,
        identifiers: Names = None,
        start: Instant | None = None,
        end: Instant | None = None,
    ) -> AbstractContextManager[str]:
        """For a `with` block: the path of a temporary snapshot, to give to Nautilus.

        A selection comes with its instruments. A file that meets the bounds is there whole.
        """
        return pinned(self.store, Choice.of(types, identifiers, start, end))

    create_snapshot = _method(snapshot_verbs.create_snapshot)
    remove_snapshot = _method(snapshot_verbs.remove_snapshot)

    def snapshots(self) -> list[snapshot_verbs.Snapshot]:
        """The named snapshots, oldest first."""
        return snapshot_verbs.list_snapshots(self.store).snapshots

    def snapshot_path(self, name: str) -> str:
        """A snapshot's folder, after fetching any of its files that this machine lacks."""
        return snapshot_verbs.locate_snapshot(self.store, name).path

    # Maintenance

    consolidate = _method(consolidate)
    delete_range = _method(delete_range)
    edit = _method(edit)
    reset_names = _method(reset_names)
    repair = _method(repair)
    history = _method(history)
    undo = _method(undo)
    vacuum = _method(vacuum)
