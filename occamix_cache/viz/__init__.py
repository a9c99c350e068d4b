"""Pictures of what a cache stores, and the HTML viewer."""
