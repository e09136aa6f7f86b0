"""Make docs/report.png: two answers at the top of a report on synthetic reviews, some of them mixed. It needs chromium.

python docs/report_picture.py
"""

import random
import shutil
import tempfile
from pathlib import Path

import pandas as pd
from playwright.sync_api import sync_playwright

from lightning_rationales.cli.main import main
from lightning_rationales.data.synthetic import reviews

MIXED = 0.2  # the share of the reviews that also hold the opposite verdict


def mixed_reviews(count: int) -> pd.DataFrame:
    rng, plain = random.Random(0), list(reviews("picture", count, 0))
    rows = []
    for review in plain:
        text = review.text
        if rng.random() < MIXED:
            other = rng.choice([other for other in plain if other.label != review.label])
            text += " " + other.text[slice(*other.characters(other.gold[0]))]
        rows.append({"id": len(rows), "text": text, "label": review.label})
    return pd.DataFrame(rows)


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    table, run = Path(scratch, "reviews.csv"), Path(scratch, "run")
    mixed_reviews(2000).to_csv(table, index=False)
    main(["fit", "--config", "table_quick", "--data.source", str(table), "--run_dir", str(run)])
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 800})
    page.goto((run / "report.html").as_uri())
    page.add_style_tag(content="#featured > :nth-child(n + 3) { display: none }")  # two answers fill the picture
    page.locator("#answers").screenshot(path=Path(__file__).with_name("report.png"))
