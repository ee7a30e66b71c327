"""Time every feature through every interface, beside its peers and its floor.

    python -m benchmarks DATA [PART ...]

docs/performance.md says what DATA holds. Where there is a GPU, the models take it.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import distillation, embedding, frames, serving, table_speed, training, whole_runs
from benchmarks.bench import Bench, print_header

PARTS = training.PARTS | distillation.PARTS | frames.PARTS | embedding.PARTS
PARTS |= table_speed.PARTS | serving.PARTS | whole_runs.PARTS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in options.parts or PARTS:
        print(f"\n## {name}")
        print_header("Work", "Contender", "Median (range)", "Ratio to")
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](Bench(options.data.absolute(), Path(scratch), options.rounds))


if __name__ == "__main__":
    main()
