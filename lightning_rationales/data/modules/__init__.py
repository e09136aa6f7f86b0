"""A LightningDataModule for each kind of data."""
