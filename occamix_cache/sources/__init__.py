"""Dataset readers and their presets. No torch."""
