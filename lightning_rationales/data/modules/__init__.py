"""A LightningDataModule for each kind of data."""

from lightning_rationales.data.modules.beer import BeerDataModule
from lightning_rationales.data.modules.demo import DemoDataModule
from lightning_rationales.data.modules.eraser import (
    BoolQDataModule,
    EraserDataModule,
    EvidenceInferenceDataModule,
    FeverDataModule,
    MoviesDataModule,
    MultiRCDataModule,
)
from lightning_rationales.data.modules.table import TableDataModule

__all__ = [
    "BeerDataModule",
    "BoolQDataModule",
    "DemoDataModule",
    "EraserDataModule",
    "EvidenceInferenceDataModule",
    "FeverDataModule",
    "MoviesDataModule",
    "MultiRCDataModule",
    "TableDataModule",
]
