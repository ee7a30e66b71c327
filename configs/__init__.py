"""The presets and sweep files, installed as `aso_ray.presets`."""
