"""Halves the time that a test's rank needs to import its framework and to end.

`setup-stack` installs it into the tests' own environments, where each Python process imports it first.
A job that tests garbage collection must set the threshold back.
"""

import atexit
import gc
import os
import sys

# An import makes about a million objects and no garbage. Python would search them again and again, and at exit.
gc.set_threshold(2_000_000)
atexit.register(gc.freeze)

# Keras imports these where they are installed. Only hvd-timeline's own reports need them.
if "OMPI_COMM_WORLD_RANK" in os.environ:
    sys.modules.update(dict.fromkeys(["pandas", "scipy"]))
