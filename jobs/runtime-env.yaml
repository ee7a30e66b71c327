# For plain `ray job submit`, from the root of a checkout:
#   ray job submit --address URL --runtime-env jobs/runtime-env.yaml -- \
#       python -m aso_ray run jobs/ssl.yaml --out /shared/runs/ssl
working_dir: .
# Ship the package and the configs, and nothing else that may lie in the checkout.
excludes: ["/*", "!/aso_ray", "!/configs", "!/jobs", "__pycache__"]
env_vars:
  RAY_JOB_STOP_WAIT_TIME_S: "120"  # time to save on `ray job stop`
  PYTHONUNBUFFERED: "1"
