"""One way to read anybody's dataset, and leave it as it was."""
