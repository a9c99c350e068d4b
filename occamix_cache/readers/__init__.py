"""Readers of the datasets that `open_dataset` knows by name."""
