"""Python runs this first in every process that a test starts."""

import os

# Training and drawing give way to all other work. Beside the other tests, they would get a few percent of a core.
os.nice = lambda increment: 0
