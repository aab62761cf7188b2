from collections import Counter

import numpy as np
import pytest

from drydock.catalog.formats.identity import pair


@pytest.mark.parametrize("seed", range(20))
def test_pairing_is_the_intersection_of_two_multisets(seed):
    random = np.random.default_rng(seed)
    keys, copies = (random.integers(0, 6, random.integers(0, 15), np.uint64) for _ in range(2))
    partners = pair(keys, copies)
    found = partners >= 0
    assert len(set(partners[found])) == found.sum()
    assert (copies[partners[found]] == keys[found]).all()
    assert Counter(keys[found]) == Counter(keys) & Counter(copies)


def test_a_first_choice_takes_the_only_copy():
    keys, copies = np.array([7, 7], np.uint64), np.array([3, 7], np.uint64)
    assert pair(keys, copies).tolist() == [1, -1]
    assert pair(keys, copies, np.array([False, True])).tolist() == [-1, 1]
