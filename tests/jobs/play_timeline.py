"""Stands in for Horovod: writes a finished timeline to HOROVOD_TIMELINE, at the pace of its own clock.

It then waits for as long as a file named `stay` exists.
"""

import json
import os
import sys
import time

began = time.time()
with open(sys.argv[1]) as source, open(os.environ["HOROVOD_TIMELINE"], "w", buffering=1) as timeline:
    start = {
        "name": "process_name",
        "ph": "M",
        "pid": 0,
        "args": {"start_time_since_epoch_in_micros": int(began * 1e6)},
    }
    timeline.write(f"{source.readline()}{json.dumps(start)},\n")
    for line in source:
        time.sleep(max(began + json.loads(line[:-2]).get("ts", 0) / 1e6 - time.time(), 0))
        timeline.write(line)
    while os.path.exists("stay") and time.time() - began < 600:  # a test that fails leaves the file
        time.sleep(0.1)
