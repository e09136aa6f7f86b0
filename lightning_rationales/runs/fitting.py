"""Training in one call."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning_rationales.config.files import Config
from lightning_rationales.config.recorded import config_of
from lightning_rationales.config.stacking import TRAINER_DEFAULTS
from lightning_rationales.data.modules.base import RationaleDataModule
from lightning_rationales.errors import require
from lightning_rationales.inference import TrainedModel
from lightning_rationales.network.requirements import check_size, other_encoders
from lightning_rationales.runs.folder import RunFolder
from lightning_rationales.runs.resuming import find_checkpoint
from lightning_rationales.runs.run import Run, RunOptions
from lightning_rationales.runs.tracking import WandbSettings
from lightning_rationales.training.rationalizer import Rationalizer

_GIVE_TASK = "Give it this data's `task`."


def fit(
    model: Rationalizer,
    data: RationaleDataModule,
    run_dir: str | Path | None = None,
    *,
    monitor: str | None = None,
    patience: int = 3,
    wandb: WandbSettings | Mapping[str, Any] | None = None,
    ckpt_path: str | Path | None = None,
    init_from: str | Path | TrainedModel | None = None,
    only_new_rows: bool = False,
    config: Config | None = None,
    **trainer_settings: Any,
) -> TrainedModel:
    """Train, evaluate the best epoch, and return that model, as `load` would give it.

    Args:
        model: Made for `data.task`, with the same encoder as `data`.
        data: The examples.
        run_dir: Where to write the run's folder. None leaves nothing on disk.
        monitor: The validation score that picks the best epoch. None means the task's.
        patience: Stop after so many validations without a better score.
        wandb: Settings for Weights & Biases, such as `{"project": "rationales"}`.
        ckpt_path: A checkpoint to resume from, or `last` for that in `run_dir`.
        init_from: An earlier model, or its run's or its own folder, to go on from: its weights, its classes
            and its split, with a fresh optimiser. Use the model that is returned: `model` may be left as it was.
        only_new_rows: The earlier model has seen none of this data, and is to be trained on it alone.
        config: What to record as the run's config. None describes the arguments.
        trainer_settings: Arguments of Lightning's `Trainer`, such as `max_epochs`.
    """
    require(_is_same_place(model.settings.encoder, data.encoder), other_encoders(model, data.encoder))
    require(model.task.labels == data.task.labels, f"The model was made for other labels. {_GIVE_TASK}")
    for name, ours in asdict(model.task.reading).items():
        theirs = getattr(data.reading, name)
        require(ours == theirs, f"The model was made for the {name} {ours}, and the data has {theirs}. {_GIVE_TASK}")
    check_size(model.sampler, model.settings, data.most_units, sampling=True)
    run_dir = None if run_dir is None else Path(run_dir).expanduser()
    checkpoint, _ = find_checkpoint("fit", Path(ckpt_path).expanduser() if ckpt_path else None, None, run_dir)
    tracking = wandb if isinstance(wandb, WandbSettings) else WandbSettings(**wandb or {})
    options = RunOptions(monitor, patience, tracking, checkpoint, init_from, only_new_rows)
    if model.sampler.needs_explainer and options.starts_afresh:
        data.require_choice_of_units()
    trainer_settings = TRAINER_DEFAULTS | trainer_settings
    if config is None:
        others: dict[str, Any] = {"monitor": monitor, "patience": patience, "wandb": asdict(tracking)}
        if isinstance(init_from, str | Path):
            others["init_from"] = str(Path(init_from).resolve()) if Path(init_from).exists() else init_from
            others |= {"only_new_rows": True} if only_new_rows else {}
        config = config_of(model, data, others, trainer_settings, is_kept=run_dir is not None)
    run = Run("fit", data, RunFolder(run_dir) if run_dir else None, config, options, trainer_settings)
    run.check()
    return run.execute(model, run.build_trainer(model))


def _is_same_place(name: object, other: object) -> bool:
    return Path(str(name)).expanduser().resolve() == Path(str(other)).expanduser().resolve()
