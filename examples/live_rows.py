"""A live feed: write rows to a run's standard input, and read each prediction as it is made.

python examples/live_rows.py
"""

import random
import statistics
import subprocess
import sys
import time

command = [sys.executable, "-m", "aso_ray", "run", "table", "data.path=-", "--out", "runs/live"]
command += ["data.task=classification"]
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
with subprocess.Popen(command, **pipes) as run:
    print("temperature,load,state", file=run.stdin)
    waits = []
    for number in range(300):
        temperature, load = random.gauss(60, 10), random.random()
        state = "hot" if temperature + 20 * load > 70 else "fine"
        print(f"{temperature:.1f},{load:.2f},{state}", file=run.stdin)
        sent = time.perf_counter()
        if number == 0:
            print(run.stdout.readline(), end="")  # the header
        prediction = run.stdout.readline()
        waits.append(1000 * (time.perf_counter() - sent))
    print(prediction, end="")
    # The first row waits for the run to start.
    print(f"wait: median {statistics.median(waits):.1f} ms, longest {max(waits[1:]):.1f} ms")
sys.exit(run.returncode)
