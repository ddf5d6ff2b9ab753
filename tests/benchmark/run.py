"""The benchmarks of docs/performance.md. They report figures, and fail only if a reading is lost.

Run them on a quiet machine: cargo build --release && python3 tests/benchmark/run.py [-k NAME]
"""

import sys
import unittest
from pathlib import Path

HERE = Path(__file__).parent
sys.path += [str(HERE.parent / "system"), str(HERE.parent / "flink")]
unittest.main(
    None, argv=["run.py", "discover", "--start-directory", str(HERE), "--pattern", "bench_*.py", *sys.argv[1:]]
)
