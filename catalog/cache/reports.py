"""What is cached, how well that works, and emptying it."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Annotated

from drydock.catalog.cache import blocks
from drydock.catalog.database.connection import Row, database_path, transaction
from drydock.catalog.database.fields import when
from drydock.catalog.database.metadata import MEGABYTE, BundleMetadata
from drydock.catalog.engine.options import DryRun, JobOptions, Option, Text, verb
from drydock.catalog.engine.report import Report, Section, format_size


@dataclass(kw_only=True)
class CacheContents(Report):
    job = "cache"

    entries: list[Row] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        size = sum(entry["size_bytes"] for entry in self.entries)
        return {"Entries": len(self.entries), "Size": format_size(size)}

    def sections(self) -> list[Section]:
        rows = [
            [
                when(it["last_accessed"]),
                it["size_bytes"],
                it["bundle_name"] or "",
                it["bundle_path"],
            ]
            for it in self.entries
        ]
        return [Section("Next to go first", ["Last used", "Bytes", "Bundle", "Part of"], rows)]


@dataclass(kw_only=True)
class CacheStatistics(Report):
    job = "cache"

    size_bytes: int
    limit_bytes: int
    days: list[Row] = field(default_factory=list)

    def figures(self) -> dict[str, str | int]:
        hits, misses = (sum(day[key] for day in self.days) for key in ("hit_count", "miss_count"))
        return {
            "Size": format_size(self.size_bytes),
            "Limit": format_size(self.limit_bytes),
            "Hits": hits,
            "Misses": misses,
            "Hit rate": f"{hits / max(hits + misses, 1):.1%}",
        }

    def sections(self) -> list[Section]:
        columns = ["Day", "Hits", "Misses", "Hit rate", "Size", "Mean download"]
        rows = [
            [
                *(when(day["stat_date"])[:10], day["hit_count"], day["miss_count"]),
                f"{day['hit_rate']:.1f}%",
                format_size(round(day["total_size_mb"] * MEGABYTE)),
                f"{day['avg_fetch_latency_ms']:,.0f} ms",
            ]
            for day in self.days
        ]
        return [Section("By day", columns, rows)]


@dataclass(kw_only=True)
class CacheCleaning(Report):
    job = "cache clean"

    entries_removed: int
    bytes_removed: int
    bytes_left: int

    def figures(self) -> dict[str, str | int]:
        return {
            "Entries removed": self.entries_removed,
            "Freed": format_size(self.bytes_removed),
            "Left": format_size(self.bytes_left),
        }


@dataclass(frozen=True)
class ContentsOptions(JobOptions):
    bundle: Annotated[Text, Option("Only this bundle's entries.", "NAME")] = None


@verb("list", ContentsOptions)
def cache_contents(given: ContentsOptions) -> CacheContents:
    """List what is cached, the least recently used first."""
    if (bundle := given.bundle) is not None:
        BundleMetadata.require(bundle)
    entries = BundleMetadata.get_cache_entries(bundle)
    return CacheContents(catalog=str(blocks.cache_directory()), entries=entries)


@dataclass(frozen=True)
class StatisticsOptions(JobOptions):
    days: Annotated[int, Option("How far back to look.", "N", least=1)] = 30


@verb("stats", StatisticsOptions)
def cache_statistics(given: StatisticsOptions) -> CacheStatistics:
    """Show each day's hits, misses, size and latency."""
    return CacheStatistics(
        catalog=str(blocks.cache_directory()),
        size_bytes=BundleMetadata.get_cache_size(),
        limit_bytes=blocks.size_limit(),
        days=BundleMetadata.get_cache_statistics(given.days),
    )


@dataclass(frozen=True)
class CleaningOptions(ContentsOptions):
    keep: Annotated[
        int | str, Option("Keep this much of the latest, such as 2GB.", "SIZE", form=str)
    ] = "0"
    _: KW_ONLY
    dry_run: DryRun = False


@verb("clean", CleaningOptions)
def clean_cache(given: CleaningOptions) -> CacheCleaning:
    """Empty the cache, the least recently used first, except for what a running query is using."""
    bundle, dry_run = given.bundle, given.dry_run
    keep = blocks.parse_size(str(given.keep), "--keep")
    size = sum(entry["size_bytes"] for entry in cache_contents(bundle).entries)
    if dry_run or not database_path().exists():
        chosen = blocks.least_used(size - keep, bundle)
    else:
        with transaction():
            blocks.remove(chosen := blocks.least_used(size - keep, bundle))
            blocks.remove_strays()
    return CacheCleaning(
        catalog=str(blocks.cache_directory()),
        dry_run=dry_run,
        entries_removed=len(chosen),
        bytes_removed=sum(chosen.values()),
        bytes_left=size - sum(chosen.values()),
    )
