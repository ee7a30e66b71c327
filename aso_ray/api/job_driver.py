"""The entry point of a submitted job, on the cluster's head.

Its imports come late, so that a package that the cluster lacks is named in one line.
"""

import json
import os
import sys
from pathlib import Path

from aso_ray.api.terminal import messages_on_terminal, show_run, show_sweep
from aso_ray.core.errors import InputError


def main() -> None:
    from aso_ray.api.sweeping import run_points
    from aso_ray.cluster.jobs import ORDER_FILE
    from aso_ray.config import Config
    from aso_ray.config.grid import Point
    from aso_ray.core.settings import any_path
    from aso_ray.training.runner import run

    order = json.loads(Path(ORDER_FILE).read_bytes())
    # Every path is absolute, and a second node on this machine would unpack this folder anew.
    os.chdir(Path.cwd().anchor)
    if "check" in order:
        from aso_ray.api.checking import check

        sys.exit(check(order["check"], None))
    points = [Point(Config.from_dict(tree), choices) for tree, choices in order["points"]]
    out = any_path(order["out"], "--out")
    needed = [entry for point in points for entry in point.config.input_paths().items()]
    if order["anchor"] and not out.parent.exists():
        needed.insert(0, ("--out", Path(order["anchor"])))
    for key, path in needed:
        if not (os.access(path, os.R_OK) if isinstance(path, Path) else path.exists()):
            raise InputError(f"{key}: the cluster's head cannot see {path}")

    if order["sweep"]:
        run_points(points, out)
        show_sweep(out)
    else:
        show_run(run(points[0].config, out, resume=order["resume"], progress=True), out)


if __name__ == "__main__":
    with messages_on_terminal():
        main()
