"""The program that a worker starts for each task. `farm.cluster.steps` does the work."""

import sys
from pathlib import Path

from farm.system.startup import collect_garbage_less_often

if __name__ == "__main__":
    collect_garbage_less_often()

    from farm.cluster import steps

    steps.main(Path(sys.argv[1]))
