"""Promotions after 1,000 runs and after 100,000, which is a year of one every five minutes.

    python benchmarks/history.py [--scale 1.0]

The history is generated from one real promotion. Each run has its journal record, its marker, its
staged file and its line in the promotion record, and each day has its data files, as nightly
consolidation leaves them. Promotions are timed as commands against a `drydock serve` that this
starts, and also inside this process, where no start-up time hides a difference.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from measure import DRYDOCK, measure
from migration import serving
from nautilus_trader import common, model, persistence

from drydock.catalog import promote
from drydock.catalog.database.recording import record_flow
from drydock.catalog.formats.instants import DAY, MINUTE, SECOND
from drydock.catalog.formats.intervals import Interval, file_name
from drydock.catalog.journal.records import JOURNAL, RUN_STAMP, commits, write_state
from drydock.catalog.storage.locations import open_store

START, STEP = 1_704_067_200 * SECOND, 5 * MINUTE
SHORT, YEAR = 1_000, 100_000
INSTRUMENTS, LINES_ON_A_PAGE, WARMING, REPEATS = 2, 1_500, 3, 5
RECORD = "_drydock/promotions/live/node"


def stage(staging: Path, turn: int) -> None:
    clock = common.Clock.new_test()
    clock.set_time(now := START + turn * STEP)
    writer = persistence.StreamingFeatherWriter(str(staging / "live/node"), common.Cache(), clock)
    price, size = model.Price.from_str("1.25"), model.Quantity.from_int(1)
    for number in range(INSTRUMENTS):
        name, side = model.InstrumentId.from_str(f"I{number}.SIM"), model.AggressorSide.BUY
        writer.write(model.TradeTick(name, price, size, side, model.TradeId(str(turn)), now, now))
    writer.close()


def generate(staging: Path, catalog: Path, runs: int) -> None:
    stage(staging, 0)
    promote(staging, catalog)
    (commit,), (page,) = commits(open_store(catalog)), (catalog / RECORD).iterdir()
    (line,) = json.loads(page.read_bytes())["files"]
    content, first = (staging / line["name"]).read_bytes(), json.dumps(line)
    shutil.rmtree(catalog / "_drydock")
    (catalog / RECORD).mkdir(parents=True)
    lines = []
    for turn in range(runs):
        now = START + turn * STEP
        run = f"{time.strftime(RUN_STAMP, time.gmtime(now // SECOND))}-00000000"
        made = replace(commit, run=run, id=f"{now:019}-00000000", added=())
        (catalog / JOURNAL / run).mkdir(parents=True)
        (catalog / made.record(JOURNAL)).write_bytes(made.to_bytes())
        (catalog / f"_nautilus_promotions/{turn:064x}.json").touch()
        lines.append(json.loads(first.replace(str(START), str(now))))
        (staged := staging / lines[-1]["name"]).write_bytes(content)
        lines[-1]["version"] = str(staged.stat().st_mtime_ns)
        if len(lines) == LINES_ON_A_PAGE or turn == runs - 1:
            (catalog / RECORD / f"{turn:08}-0.json").write_bytes(write_state({"files": lines}))
            lines = []
    for file in list(catalog.glob("data/*/*/*.parquet")):
        for day in range(1, runs * STEP // DAY):
            span = Interval(START + day * DAY, START + (day + 1) * DAY - 1)
            shutil.copyfile(file, file.with_name(file_name(span)))


def promotion(staging: Path, catalog: Path, rows: int, remove: bool) -> float:
    began = time.perf_counter()
    report = promote(staging, catalog, remove_staged=remove)
    record_flow(open_store(catalog), report.run_id, report.job, report, succeeded=True)
    if report.promoted_rows != rows:
        raise SystemExit(f"{report.promoted_rows} rows were promoted, not {rows}.")
    return time.perf_counter() - began


def command(staging: Path, catalog: Path, rows: int, remove: bool) -> float:
    return measure(DRYDOCK, "promote", staging, catalog, *["--remove-staged"] * remove).seconds


def costs(folder: Path, runs: int) -> dict[str, float]:
    generate(staging := folder / "staging", catalog := folder / "catalog", runs)
    os.sync()
    found, turns = {}, count(runs)
    for remove, files in ((False, "left"), (True, "removed")):
        if remove:
            shutil.rmtree(staging / "live/node")
        for timed in (promotion, command):
            new, idle = [], []
            for _ in range(WARMING + REPEATS):
                stage(staging, next(turns))
                new.append(timed(staging, catalog, INSTRUMENTS, remove))
                idle.append(timed(staging, catalog, 0, remove))
            for label, seconds in (("idle", idle), ("one new file", new)):
                name = f"Files {files}: {timed.__name__}, {label}, ms"
                found[name] = statistics.median(seconds[WARMING:]) * 1000
        size = sum(page.stat().st_size for page in (catalog / RECORD).iterdir())
        found[f"Files {files}: the record, kB"] = size / 1000
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--scale", type=float, default=1.0)
    lengths = SHORT, max(int(YEAR * parser.parse_args().scale), SHORT)
    results = []
    for runs in lengths:
        with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "home")):
            results.append(costs(Path(folder), runs))
    print(f"{'After this many runs':<44}{lengths[0]:>10,}{lengths[1]:>10,}{'Ratio':>8}")
    for label, short in results[0].items():
        long = results[1][label]
        print(f"{label:<44}{short:>10,.1f}{long:>10,.1f}{long / short:>8.1f}")


if __name__ == "__main__":
    main()
