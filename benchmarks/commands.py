"""How long the commands take on short logs, as multiples of the time to import NumPy.

    python benchmarks/commands.py [REPEATS]

Each figure is the least CPU time of a whole process and its children, on logs of 500 rows.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import write_sweep

RUNS, ROWS = 40, 500
# NumPy starts a thread for each core, which would make the baseline depend on their number.
ENVIRONMENT = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}


def seconds(*words):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run([sys.executable, *words], env=ENVIRONMENT, check=True, capture_output=True)
    return used() - before


def main(repeats=3):
    with tempfile.TemporaryDirectory() as scratch:
        sweep, run = Path(scratch, "sweep"), Path(scratch, "run")
        sweep.mkdir()
        run.mkdir()
        write_sweep(sweep, RUNS, ROWS)
        log = run / "log.csv"
        log.write_text((sweep / "run0" / "log.csv").read_text())
        peak = log.read_text().splitlines()[1 + ROWS // 20].split(",")[1]
        (run / "args.yaml").write_text(
            f"lr_scheduler_type: cosine\nlearning_rate: {peak}\n"
            f"warmup_steps: {ROWS // 20}\nmax_steps: {ROWS}\n"
        )
        commands = {
            "show": ["show", "cosine", "--steps", "500"],
            "check, with its config": ["check", run],
            "check, with no config": ["check", sweep / "run0"],
            "identify": ["identify", log],
            f"compare of {RUNS} runs": ["compare", sweep],
        }
        lines = {"numpy": ["-c", "import numpy"]}
        lines |= {name: ["-m", "lrkit", *words] for name, words in commands.items()}
        rounds = [{name: seconds(*line) for name, line in lines.items()} for _ in range(repeats)]
    least = {name: min(each[name] for each in rounds) for name in lines}
    print(f"importing NumPy takes {least['numpy']:.3f} s")
    for name in commands:
        print(f"{name:24} {least[name] / least['numpy']:5.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
