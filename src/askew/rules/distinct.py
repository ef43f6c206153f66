"""The distinct values in a sliding window: when each was last seen, listed from the oldest."""

from askew.data.kernel import kernel
from askew.rules.pools import chain, enlist, give_back, mix, mix_number, short_hash, take, unchain, unlist
from askew.rules.records import Stores

# Past either limit, a new value takes the place of the one in its window that was seen longest ago.
DISTINCT_FOR_ACTOR = 10_000
DISTINCT_FOR_RULE = 5_000_000


@kernel
def drop_sightings(stores: Stores, number: int, before: int) -> None:
    window = stores.windows[number]
    while window.oldest and stores.sightings[window.oldest].time < before:
        _drop_oldest(stores, number)


@kernel
def _drop_oldest(stores: Stores, number: int) -> None:
    window = stores.windows[number]
    row = window.oldest
    unlist(window, stores.sightings, row)
    unchain(stores.sightings, stores.sighting_buckets, row)
    give_back(stores.sightings, row)
    window.distinct -= 1


@kernel
def _hash(seed: int, number: int, fingerprint: float) -> int:
    return short_hash(mix_number(mix(seed, number), fingerprint))


@kernel
def find_sighting(stores: Stores, seed: int, number: int, fingerprint: float) -> int:
    sightings, buckets = stores.sightings, stores.sighting_buckets
    row = buckets[_hash(seed, number, fingerprint) & (len(buckets) - 1)]
    while row and (sightings[row].window != number or sightings[row].fingerprint != fingerprint):
        row = sightings[row].chain
    return int(row)


@kernel
def add_sighting(stores: Stores, seed: int, number: int, time: int, fingerprint: float, of_actor: bool) -> None:
    window, sightings = stores.windows[number], stores.sightings
    row = find_sighting(stores, seed, number, fingerprint)
    if row:
        unlist(window, sightings, row)
    else:
        crowded = len(sightings) - sightings[0].count > DISTINCT_FOR_RULE
        if window.distinct and (crowded or (of_actor and window.distinct >= DISTINCT_FOR_ACTOR)):
            _drop_oldest(stores, number)
        row = take(sightings)
        new = sightings[row]
        new.window, new.fingerprint, new.hash = number, fingerprint, _hash(seed, number, fingerprint)
        chain(sightings, stores.sighting_buckets, row)
        window.distinct += 1
    sightings[row].time = time
    enlist(window, sightings, row, window.newest, 0)
