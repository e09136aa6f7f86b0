"""A LightningDataModule for each kind of data."""

from lightning_rationales.data.modules.built_in import (
    BeerDataModule,
    BoolQDataModule,
    DemoDataModule,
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
