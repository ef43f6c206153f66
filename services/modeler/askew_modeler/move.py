"""Moves the modeler's folder into a cluster."""

from functools import partial

from askew.cluster.moving import copy_store, run_move
from askew_modeler.schema import MIGRATIONS, VERSIONS

if __name__ == "__main__":
    run_move("modeler", partial(copy_store, name="registry", migrations=MIGRATIONS, tables=VERSIONS.metadata))
