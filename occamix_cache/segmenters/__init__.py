"""Segmenters other than SLIC: scikit-image's, Segment Anything, and a user's function."""
