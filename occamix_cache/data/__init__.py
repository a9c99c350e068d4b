"""The dataset wrapper, which gives each view its map, and the batches that it makes."""
