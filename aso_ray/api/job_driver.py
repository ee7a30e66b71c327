"""The entry point of a submitted job, on the cluster's head.

Its imports come late, so that a package that the cluster lacks is named in one line.
"""

import json
import os
from pathlib import Path

from aso_ray.api.terminal import messages_on_terminal, show_run, show_sweep
from aso_ray.core.errors import InputError


def main() -> None:
    from aso_ray.api.sweeping import run_points
    from aso_ray.cluster.jobs import ORDER_FILE
    from aso_ray.config import Config
    from aso_ray.config.grid import Point
    from aso_ray.training.runner import run

    order = json.loads(Path(ORDER_FILE).read_bytes())
    # Every path is absolute, and a second node on this machine would unpack this folder anew.
    os.chdir(Path.cwd().anchor)
    points = [Point(Config.from_dict(tree), choices) for tree, choices in order["points"]]
    out = Path(order["out"])
    needed = [("--out", out.parent if out.parent.exists() else Path(order["anchor"]))]
    needed += [entry for point in points for entry in point.config.input_paths().items()]
    for key, path in needed:
        if not os.access(path, os.R_OK):
            raise InputError(f"{key}: the cluster's head cannot see {path}")

    if order["sweep"]:
        run_points(points, out)
        show_sweep(out)
    else:
        show_run(run(points[0].config, out, resume=order["resume"], progress=True), out)


if __name__ == "__main__":
    with messages_on_terminal():
        main()
