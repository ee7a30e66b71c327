"""Learners and their evaluation. A workload knows neither Ray nor the method that drives it."""

import pkgutil

from aso_ray.core.errors import InputError
from aso_ray.workloads.base import Workload

# Imported on demand, so that a table run never waits for torch.
WORKLOADS = {
    "ssl": "aso_ray.workloads.ssl.workload:SslWorkload",
    "odl": "aso_ray.workloads.tabular.workload:OdlWorkload",
    "custom": "aso_ray.workloads.custom.workload:CustomWorkload",
    "markov": "aso_ray.workloads.markov.workload:MarkovWorkload",
}


def find_workload(name: object) -> type[Workload]:
    if not isinstance(name, str) or name not in WORKLOADS:
        raise InputError(f"workload: expected one of {', '.join(WORKLOADS)}, not {name!r}")
    return pkgutil.resolve_name(WORKLOADS[name])
