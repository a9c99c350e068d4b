"""Watch a transform, to learn where each pixel of its view came from."""
