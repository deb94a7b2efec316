"""What `chunkwise check` costs on input at half of each stated limit, just below it, and past it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import CHUNKWISE, print_row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.forms import table, write
from support.limits import LIMITS

SHARES = (0.48, 0.96, 1.1)


def cost(name: str, flags: tuple[str, ...] = ()) -> str:
    """GNU time measures it, because a child of this process would inherit its peak memory."""
    command = ["/usr/bin/time", "--format", "%U %S %M", CHUNKWISE, "check", name, *flags]
    user, system, kilobytes = subprocess.run(command, capture_output=True, check=False).stderr.split()[-3:]
    return f"{float(user) + float(system):.1f} s, {int(kilobytes) / 1000:.0f} MB"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write("small.csv", table())
        print(f"A small file: {cost('small.csv')}")
        print_row("Input", *(f"{share:.0%} of the limit" for share in SHARES), is_header=True)
        for name, (make, _, flags) in LIMITS.items():
            costs = []
            for share in SHARES:
                write(name, make(share))
                costs.append(cost(name, flags))
            print_row(name, *costs)


if __name__ == "__main__":
    main()
