"""Draws sparsemap.png."""

from pathlib import Path

import torch
from matplotlib.figure import Figure

from lightning_rationales import sparsemap

LENGTH, BUDGET, DRAWS = 40, 10, 8
USUAL = {"temperature": 1.0, "transition": 1.0, "noise": 0.0}
VARIED = {"temperature": (4.0, 1.0, 0.1), "transition": (0.0, 1.0, 4.0), "noise": (0.2, 0.7, 2.0)}


def masks(scores: torch.Tensor, temperature: float, transition: float, noise: float) -> torch.Tensor:
    noisy = scores + noise * torch.randn(DRAWS, LENGTH)
    return sparsemap(noisy / temperature, BUDGET, transition / temperature, exact_budget=True)


torch.manual_seed(4)
scores = torch.randn(LENGTH)
figure = Figure(figsize=(11, 4.6), layout="constrained")
for panels, (name, values) in zip(figure.subplots(4, 3, sharex=True).T, VARIED.items(), strict=True):
    panels[0].bar(range(LENGTH), scores, color="#777777")
    panels[0].set_title("scores", loc="left", fontsize=10)
    for panel, value in zip(panels[1:], values, strict=True):
        drawn = masks(scores, **USUAL | {name: value})
        if name == "noise":
            panel.imshow(drawn, cmap="Blues", vmin=0, vmax=1, aspect="auto")
            panel.set_yticks([])
        else:
            panel.bar(range(LENGTH), drawn[0], color="#08306b")
            panel.set(ylim=(0, 1.05), yticks=(0, 1))
        panel.set_title(f"{name} {value:g}" + f", {DRAWS} draws" * (name == "noise"), loc="left", fontsize=10)
    panels[-1].set_xlabel("unit")
figure.suptitle(f"Masks with exactly {BUDGET} of {LENGTH} units. Unless named: temperature 1, transition 1, no noise.")
figure.savefig(Path(__file__).with_name("sparsemap.png"), dpi=110)
