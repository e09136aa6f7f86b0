"""How long `lr-cli explain` takes for one text, as a whole process, against the imports that no program could avoid.

python benchmarks/startup.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import interleaved, options, print_header, print_row

import lightning_rationales as lr

ROUNDS = 5


def export(folder: Path, encoder: str | None, **parts: object) -> list[str]:
    """The command that explains with a new model of these parts."""
    data = lr.DemoDataModule(encoder=encoder)
    lr.TrainedModel(lr.Rationalizer(data.task, encoder, **parts), data.vocabulary).save(folder)
    return [
        "-m",
        "lightning_rationales",
        "explain",
        str(folder),
        "--text",
        "The plot is thin. The acting is wonderful.",
    ]


if __name__ == "__main__":
    encoder = options(__doc__, []).encoder
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        commands = {
            "Importing torch and BertModel": ["-c", "import torch; from transformers import BertModel"],
            "explain, Transformer": export(folder / "plain", encoder),
            "explain, Transformer and SparseMAP": export(folder / "structured", encoder, sampler=lr.SparseMAP()),
            "explain, NGrams": export(folder / "ngrams", None, backbone=lr.NGrams()),
            "--help": ["-m", "lightning_rationales", "--help"],
        }

        def starter(arguments: list[str]) -> object:
            return lambda _: subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

        times = interleaved({name: starter(arguments) for name, arguments in commands.items()}, 1, ROUNDS)
    print_header(f"A whole process, the median of {ROUNDS}", "Work", "Seconds", "Against the imports")
    for name, seconds in times.items():
        print_row(name, f"{seconds:.2f}", f"{seconds / next(iter(times.values())):.2f}")
