"""The dataset wrapper: follow a transform's geometry, and serve each view its map."""
