"""How `format_3/` was written. Copy this folder into a checkout of commit 8ce272d, and run `python THIS FOLDER` there.

It holds what format 3 adds. Each run is interrupted before its last epoch, and that `last.ckpt` is the one that is
kept. The rest comes from resuming it to the end. The encoder and the classifier are random, and the texts synthetic.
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
from lightning_rationales.runs.progress import EpochLog

import lightning_rationales as lr
from lightning_rationales.cli.main import main
from tests import corpora, encoders

TEXTS = ["We went by train. The film was superb. We sat in town.", "The film was awful. We went on Friday."]
INPUTS = "--model.encoder encoder --data.source classes.csv"
COMMON = (
    f"{INPUTS} --data.max_length 48 --data.batch_size 8 --trainer.max_epochs 2 --trainer.accelerator cpu "
    "--trainer.enable_progress_bar false"
)
RUNS = {
    "until_sure": "-c table_quick --model.backbone.0.size 60 --model.backbone.1.size 90 --data.ignore [Friday]",
    "phrases": "-c phrases_quick",
    "own_parts": "-c table --model.sampler tests.released.annealed_sampler.Annealed --model.length Threshold "
    "--model.max_words 8 --model.head_lr 0.01 --optimizer SGD --optimizer.momentum 0.9 --optimizer.lr 0.01 "
    "--lr_scheduler WarmUp",
}
KEPT = ("config.yaml", "checkpoints", "model", "metrics.json", "test_results.jsonl", "split.json")


def write_inputs():
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 4}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    tables = {"vocab_size": len(encoders._PIECES), "max_position_embeddings": 48}
    config = transformers.BertConfig(pad_token_id=1, initializer_range=0.5, **tables, **sizes, **no_dropout)
    with patch.object(encoders, "_config", return_value=config):
        encoders.save("bert", "encoder")
    kind = transformers.AutoModelForSequenceClassification
    kind.from_pretrained("encoder", id2label={0: "NEG", 1: "POS"}).save_pretrained("classifier")
    transformers.AutoTokenizer.from_pretrained("encoder", pad_token="[PAD]").save_pretrained("classifier")
    corpora.write_csv(Path("classes.csv"), corpora.table_rows())


def interrupt(self, trainer, module, start=EpochLog.on_train_epoch_start):
    if trainer.current_epoch == trainer.max_epochs - 1:
        raise KeyboardInterrupt
    start(self, trainer, module)


def write_json(path, value):
    Path(path).write_text(json.dumps(value) + "\n")


def explained(model):
    return [asdict(item) for item in model.explain(TEXTS)]


def keep_what_is_read(run):
    data_hash = json.loads((run / "environment.json").read_text())["data_sha256"]
    for path in run.iterdir():
        if path.name not in KEPT:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    (run / "model/README.md").unlink(missing_ok=True)
    write_json(run / "environment.json", {"data_sha256": data_hash})
    write_json(run / "explained.json", explained(lr.load(run, trust_code=True)))


def write_run(name, flags):
    with patch.object(EpochLog, "on_train_epoch_start", interrupt), suppress(SystemExit):
        main(["fit", *flags.split(), *COMMON.split(), "--run_dir", name])
    run, last = Path(name), Path(name, "checkpoints/last.ckpt")
    unfinished = last.read_bytes()
    assert main(["fit", "-c", f"{name}/config.yaml", "--ckpt_path", str(last), "--run_dir", name]) == 0
    heads = {key: w.tolist() for key, w in torch.load(last)["state_dict"].items() if key.endswith("head.weight")}
    last.write_bytes(unfinished)
    keep_what_is_read(run)
    write_json(run / "last_heads.json", heads)


def write_post_hoc():
    assert main(f"fit -c existing_classifier {INPUTS} --model.classifier classifier --run_dir post_hoc".split()) == 0
    keep_what_is_read(Path("post_hoc"))


def write_estimator():
    rows = corpora.table_rows()
    settings = {"model.encoder": "encoder", "model.backbone.0.size": 60, "model.backbone.1.size": 90}
    estimator = lr.RationaleClassifier(settings=settings, random_state=0)
    estimator.fit([row["text"] for row in rows], [row["label"] for row in rows])
    Path("estimator.pickle").write_bytes(pickle.dumps(estimator))
    answers = {"labels": estimator.predict(TEXTS).tolist(), "probabilities": estimator.predict_proba(TEXTS).tolist()}
    write_json("estimator.json", answers | {"explained": explained(estimator)})


if __name__ == "__main__":
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    torch.manual_seed(0)
    write_inputs()
    # Paths stay relative, so that the files name no folder of the machine that wrote them.
    with patch.object(Path, "resolve", lambda path: path), patch("os.path.realpath", lambda path, **_: str(path)):
        for name, flags in RUNS.items():
            write_run(name, flags)
        write_post_hoc()
        write_estimator()
