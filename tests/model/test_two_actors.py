"""Every job, by two actors, with faults at any step. A run that reports success has lost and
doubled nothing, and after recovery nor has any other.

MODEL_SEEDS=100:400 plays those seeds (a ninth of them on S3), and with `-s` prints the counts.
"""

import os
from collections import Counter
from unittest import mock

import pytest

from drydock.catalog import Catalog
from support.actors import BucketOnDisk, Clocks
from support.faults import without_flushing
from support.histories import IDENTIFIERS, History
from support.servers import Place

SEEDS = range(*map(int, os.environ.get("MODEL_SEEDS", "0:5").split(":")))
TURNS = 20


@pytest.fixture(scope="module")
def counts():
    counted = Counter()
    yield counted
    print()
    for (group, name), count in sorted(counted.items()):
        print(f"{group:8} {name:34} {count:7,}")


@pytest.fixture
def play(seed, tmp_path, counts):
    def play(place, stores, leased=False, turns=TURNS):
        clocks = Clocks()
        history = History(seed, place, stores, tmp_path / "staging", clocks, counts, leased)
        with clocks.running(), without_flushing():
            history.play(turns)
        counts["check", "histories"] += 1

    return play


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "catalog/data/quotes" / IDENTIFIERS[0]).mkdir(parents=True)
    return Place("local", str(tmp_path / "catalog"))


@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_disk(play, disk):
    play(disk, [disk.store(), disk.store()])


@pytest.mark.parametrize("seed", SEEDS)
def test_with_a_link_for_a_renamed_ticker(play, disk, seed, tmp_path):
    # Listed before its target, after it, or written to under its own identifier.
    name = ("AAA.SIM", "ZZZ.SIM", IDENTIFIERS[1])[seed % 3]
    (tmp_path / "catalog/data/quotes" / name).symlink_to(IDENTIFIERS[0])
    play(disk, [disk.store(), disk.store()])


@pytest.mark.parametrize("seed", SEEDS)
def test_with_two_catalogs_that_share_their_data(play, disk, seed, tmp_path):
    shared = ("data", "data/quotes")[seed // 2 % 2]
    link = tmp_path / "other" / shared
    link.parent.mkdir(parents=True)
    link.symlink_to(tmp_path / "catalog" / shared)
    play(disk, [disk.store(), Catalog(tmp_path / "other").store])


@pytest.mark.parametrize("seed", SEEDS)
def test_under_a_lease(play, disk, tmp_path):
    play(disk, [BucketOnDisk(disk.path, tmp_path / host) for host in "AB"], leased=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_on_a_mount_without_flock(play, disk, monkeypatch):
    monkeypatch.setattr("drydock.catalog.storage.mounts.is_on_own_disk", lambda path: False)
    monkeypatch.setattr("filelock.FileLock", lambda path, **_: path.touch() or mock.Mock())
    play(disk, [disk.store(), disk.store()], leased=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[::9])
def test_on_s3(play, servers):
    place = servers.place("s3")
    play(place, [place.store(), place.store()], leased=True, turns=12)
