"""How `format_1/` was written. Run it with commit 91d4342 installed, from that checkout: `python THIS FOLDER`.

Each run is interrupted after its first epoch, and that `last.ckpt` is the one that is kept. The rest
comes from resuming it to the end. The encoder is random, and the texts are synthetic.
"""

import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import torch
import transformers
from lightning_rationales.experiments import callbacks

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from tests import corpora, encoders

TEXTS = ["We went by train. The film was superb. We sat in town.", "The film was awful. We went on Friday."]
COMMON = (
    "--model.encoder encoder --data.max_length 48 --data.batch_size 8 --model.sparsity 0.4 --model.head_lr 0.01 "
    "--model.explainer_lr 0.01 --model.predictor_lr 0.005 --trainer.max_epochs 2 --trainer.accelerator cpu "
    "--trainer.enable_progress_bar false"
)
RUNS = {
    "classifier": "-c table --data.source classes.csv --model.shared_encoder false --model.pooling first_last "
    "--model.predictor_pooling cls --model.lr_schedule linear --model.embedding_lr 0.02 -c agreement",
    "regressor": "-c table --data.source numbers.csv --model.shared_encoder false -c reinforce "
    "--model.frozen_explainer_layers 0",
    "shared_encoder": "-c table --data.source classes.csv --model.position_bias true -c hard_kuma",
    "learned_sigma": "-c table --data.source classes.csv --data.unit word -c gaussian_sparsemap "
    "--model.sampler.learn_sigma true --model.sentence_weight 0.5 -c continuity",
    "random_rule": "-c table --data.source classes.csv -c random",
}
KEPT = ("config.yaml", "checkpoints", "model", "metrics.json", "test_results.jsonl")


def write_inputs():
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    tables = {"vocab_size": len(encoders._PIECES), "max_position_embeddings": 48}
    config = transformers.BertConfig(pad_token_id=1, initializer_range=0.5, **tables, **sizes, **no_dropout)
    with patch.object(encoders, "_config", return_value=config):
        encoders.save("bert", "encoder")
    rows = corpora.table_rows()
    corpora.write_csv(Path("classes.csv"), rows)
    numbers = [row | {"label": 1.5 + 2 * (row["label"] == "POS") + n / 100} for n, row in enumerate(rows)]
    corpora.write_csv(Path("numbers.csv"), numbers)


def interrupt(self, trainer, module, start=callbacks.EpochLog.on_train_epoch_start):
    if trainer.current_epoch:
        raise KeyboardInterrupt
    start(self, trainer, module)


def write_run(name, flags):
    with patch.object(callbacks.EpochLog, "on_train_epoch_start", interrupt), suppress(SystemExit):
        main(["fit", *COMMON.split(), *flags.split(), "--run_dir", name])
    run, last = Path(name), Path(name, "checkpoints/last.ckpt")
    unfinished = last.read_bytes()
    assert main(["fit", "-c", f"{name}/config.yaml", "--ckpt_path", str(last), "--run_dir", name]) == 0
    heads = {key: w.tolist() for key, w in torch.load(last)["state_dict"].items() if key.endswith("head.weight")}
    last.write_bytes(unfinished)
    data_hash = json.loads((run / "environment.json").read_text())["data_sha256"]
    for path in run.iterdir():
        if path.name not in KEPT:
            path.unlink()
    (run / "last_heads.json").write_text(json.dumps(heads) + "\n")
    (run / "environment.json").write_text(json.dumps({"data_sha256": data_hash}) + "\n")
    (run / "explained.json").write_text(json.dumps([asdict(item) for item in lr.load(run).explain(TEXTS)]) + "\n")


if __name__ == "__main__":
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_inputs()
    # Paths stay relative, so that the files name no folder of the machine that wrote them.
    with patch.object(Path, "resolve", lambda path: path), patch("os.path.realpath", lambda path, **_: str(path)):
        for name, flags in RUNS.items():
            write_run(name, flags)
