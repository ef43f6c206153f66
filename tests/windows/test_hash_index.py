"""The index of hashes, against a dictionary."""

import numpy as np

from askew.windows.hash_index import HashIndex


def test_hashes_keep_their_numbers_as_the_index_grows():
    hashes = np.random.default_rng(0).permutation(3000).astype(np.uint64) << np.uint64(52)
    index, known = HashIndex(), 0
    for count in (0, 1, 1, 2, 3, 57, 1, 900, 60, 1024):
        index.add(hashes[known : known + count])
        known += count
        assert index.find(hashes).tolist() == [*range(known), *[-1] * (len(hashes) - known)]
