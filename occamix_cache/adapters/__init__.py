"""One way to read anybody's dataset, without running its transform."""
