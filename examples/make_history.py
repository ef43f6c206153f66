"""Write history.csv: two hours in which orders drive the CPU of three hosts."""

import time
from pathlib import Path

from askew.data.saving import write_table
from askew.demo.market import HISTORY, make_market

write_table([make_market(time.time_ns()).during(HISTORY)], Path("history.csv"))
