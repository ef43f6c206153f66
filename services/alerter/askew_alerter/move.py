"""Moves the alerter's folder into a cluster."""

from functools import partial

from askew.cluster.moving import copy_store, run_move
from askew_alerter.schema import MIGRATIONS, STATE

if __name__ == "__main__":
    run_move("alerter", partial(copy_store, name="alerts", migrations=MIGRATIONS, tables=STATE.metadata))
