"""Fill the cache with the kernels that most tests need, so that no service in a test has to wait for them."""

import numpy as np
import polars as pl

import askew
from askew.data.tables import time_column
from askew.data.time import HOUR
from askew.engine.warm import warm_up, warm_up_rules

if __name__ == "__main__":
    warm_up()
    warm_up_rules()
    hours = np.arange(1000)
    load, noise = np.random.default_rng(0).normal(size=(2, len(hours)))
    value = 50 + 9 * np.sin(hours * np.pi / 12) + 5 * load + noise
    frame = pl.DataFrame({"timestamp": time_column((480_000 + hours) * HOUR), "value": value, "load": load})
    askew.detect(frame.drop("load"))
    askew.detect(frame, value="value", driver="load")
