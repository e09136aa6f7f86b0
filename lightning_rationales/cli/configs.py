"""`configs`."""

import argparse
from collections.abc import Sequence

from lightning_rationales.config import stacking
from lightning_rationales.files import read_text


def run(command: str, arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("lr-cli configs", description="List the shipped configs, or print one.")
    parser.add_argument("name", nargs="?", help="a config to print, such as movies_sib or methods/reinforce")
    name = parser.parse_args(arguments).name
    if name is not None:
        print(read_text(stacking.find(name)), end="")
        return 0
    shipped = stacking.shipped()
    width = max(map(len, shipped)) + 2
    for name, path in shipped.items():
        print(name.ljust(width) + read_text(path).splitlines()[0].removeprefix("# "))
    return 0
