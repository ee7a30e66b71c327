"""Write a table whose concept changes abruptly: a new random hyperplane every 5,000 rows.

python -m benchmarks.drift FILE [SEED]
"""

import sys

import numpy as np

ROWS, FEATURES, CONCEPTS, NOISE = 40_000, 10, 8, 0.05


def main(path: str, seed: str = "0") -> None:
    rng = np.random.default_rng(int(seed))
    values = rng.normal(size=(ROWS, FEATURES))
    planes = rng.normal(size=(CONCEPTS, FEATURES)).repeat(ROWS // CONCEPTS, axis=0)
    labels = ((values * planes).sum(axis=1) > 0) ^ (rng.random(ROWS) < NOISE)
    header = ",".join([*(f"x{n}" for n in range(FEATURES)), "label"])
    table = np.column_stack([values, labels])
    np.savetxt(path, table, "%.4g", ",", header=header, comments="")


if __name__ == "__main__":
    main(*sys.argv[1:])
