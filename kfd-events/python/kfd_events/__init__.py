"""Why an AMD GPU job stalls: evictions, migrations, faults and resets from the KFD driver.

`Profiler` tells what happened in regions of this program, and `Collector` iterates over live
events. `report`, `report_html`, `diff`, `spans` and `replay` read files. Pass `simulate="tour"` to
try it without a GPU.
"""

from kfd_events._errors import Error
from kfd_events._native import (
    Collector,
    Profiler,
    Region,
    __version__,
    diff,
    replay,
    report,
    report_html,
    spans,
)

__all__ = [
    "Collector",
    "Error",
    "Profiler",
    "Region",
    "__version__",
    "diff",
    "replay",
    "report",
    "report_html",
    "spans",
]
