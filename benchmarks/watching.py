"""`make bench`: the memory of `watch`, and its work for each refresh, while a synthetic timeline grows and grows."""

from __future__ import annotations

import json
import re
import resource
import statistics
import tempfile
import time
from pathlib import Path

from tests.synthetic import MB, Job
from timeline_analyzer.commands.reading import prepare_for_reading
from timeline_analyzer.core.context import JobContext
from timeline_analyzer.watching.sources import TimelineSource
from timeline_analyzer.watching.watcher import Watcher

TENSORS, STEPS_A_REFRESH, REFRESHES = 160, 6, 600


def main() -> None:
    prepare_for_reading()
    records = list(Job(steps=STEPS_A_REFRESH, sizes=(MB // 2,) * TENSORS, fuse=16).records())
    length_us = records[-1]["ts"]
    events = "".join(json.dumps(record) + ",\n" for record in records if record["ph"] != "M")
    with tempfile.TemporaryDirectory() as folder, Path(folder, "timeline.json").open("w") as timeline:
        timeline.write("[\n" + "".join(json.dumps(record) + ",\n" for record in records))
        timeline.flush()
        watcher, cpu_ms = Watcher(TimelineSource(Path(timeline.name), []), JobContext()), []
        for refresh in range(1, REFRESHES + 1):
            shift_us = refresh * length_us
            timeline.write(re.sub(r'(?<="ts": )\d+', lambda ts, by=shift_us: str(int(ts[0]) + by), events))
            timeline.flush()
            began = time.process_time()
            state = watcher.look()
            cpu_ms.append(1e3 * (time.process_time() - began))
            if refresh in (REFRESHES // 10, REFRESHES):
                peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                usual_ms = statistics.median(cpu_ms[-50:])
                print(f"step {state.step:,}, {timeline.tell() / MB:,.0f} MB: {usual_ms:.0f} ms, {peak_mib:.0f} MiB")


if __name__ == "__main__":
    main()
