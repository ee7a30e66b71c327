from aso_ray.cli import main

main()
