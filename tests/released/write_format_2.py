"""How `format_2/` was written. Copy this folder into a checkout of commit 2e5a445, and run `python THIS FOLDER` there.

Each run is interrupted before its last epoch, and that `last.ckpt` is the one that is kept. The rest
comes from resuming it to the end. The encoders are random, and the texts are synthetic.
"""

import json
import os
import pickle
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
from tests import corpora
from tests.released.write_format_1 import KEPT, TEXTS, write_inputs

COMMON = (
    "--data.max_length 48 --data.batch_size 8 --model.sparsity 0.3 --model.head_lr 0.01 "
    "--model.explainer_lr 0.01 --model.predictor_lr 0.005 --trainer.max_epochs 2 --trainer.accelerator cpu "
    "--trainer.enable_progress_bar false"
)
QUICK = "-c table_quick --model.encoder encoder --model.backbone.0.size 60 --model.backbone.1.size 90"
OWN = "tests.released.guide_parts"
RUNS = {
    "convex": f"{QUICK} --data.source classes.csv",
    "several_labels": f"{QUICK} --data.source several.csv --data.label_separator |",
    "cross_encoder": "-c table --data.source claims.csv --model.encoder null --model.shared_encoder false "
    "--model.backbone CrossEncoder --model.backbone.model reranker --model.predictor_backbone CrossEncoder "
    "--model.predictor_backbone.model entailment --model.predictor_backbone.query_first false "
    "--model.method Convex --model.sampler Reinforce --model.priors.overlap 2",
    "fresh": "-c table --model.encoder encoder --data.source classes.csv --model.shared_encoder false -c fresh "
    "--model.method.teacher_epochs 1",
    "own_parts": f"-c table --model.encoder encoder --data.source classes.csv --model.shared_encoder false "
    f"--model.method {OWN}.FullTextPredictor --model.backbone {OWN}.Bag --model.backbone.size 4",
}


def write_further_inputs():
    Path("numbers.csv").unlink()
    for name, labels in (("reranker", 1), ("entailment", 3)):
        shutil.copytree("encoder", name)
        kind = transformers.AutoModelForSequenceClassification
        kind.from_pretrained("encoder", num_labels=labels).save_pretrained(name)
    rows = corpora.table_rows()
    several = [row | {"label": row["label"] + "|train" * ("train" in row["text"].lower())} for row in rows]
    corpora.write_csv(Path("several.csv"), several)
    claims = [row | {"query": ("the film", "the train", "we sat")[n % 3]} for n, row in enumerate(rows)]
    corpora.write_csv(Path("claims.csv"), claims)


def interrupt(self, trainer, module, start=callbacks.EpochLog.on_train_epoch_start):
    if trainer.current_epoch == trainer.max_epochs - 1:
        raise KeyboardInterrupt
    start(self, trainer, module)


def write_json(path, value):
    Path(path).write_text(json.dumps(value) + "\n")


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
        if path.name not in (*KEPT, "split.json"):
            path.unlink()
    write_json(run / "last_heads.json", heads)
    write_json(run / "environment.json", {"data_sha256": data_hash})
    explained = lr.load(run, trust_code=True).explain(TEXTS, "the film" if name == "cross_encoder" else None)
    write_json(run / "explained.json", [asdict(item) for item in explained])


def write_estimator():
    rows = corpora.table_rows()
    settings = {"model.encoder": None, "model.backbone": "NGrams", "model.backbone.size": 60}
    estimator = lr.RationaleClassifier(settings=settings, random_state=0)
    estimator.fit([row["text"] for row in rows], [row["label"] for row in rows])
    Path("estimator.pickle").write_bytes(pickle.dumps(estimator))
    answers = {"labels": estimator.predict(TEXTS).tolist(), "probabilities": estimator.predict_proba(TEXTS).tolist()}
    write_json("estimator.json", answers | {"explained": [asdict(item) for item in estimator.explain(TEXTS)]})


if __name__ == "__main__":
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    write_inputs()
    write_further_inputs()
    # Paths stay relative, so that the files name no folder of the machine that wrote them.
    with patch.object(Path, "resolve", lambda path: path), patch("os.path.realpath", lambda path, **_: str(path)):
        for name, flags in RUNS.items():
            write_run(name, flags)
        write_estimator()
