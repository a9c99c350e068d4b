"""scikit-image's other segmenters, each tuned to give about q segments on a photograph."""

import math

import numpy as np
import skimage


def felzenszwalb(pixels: np.ndarray, q: int) -> np.ndarray:
    area = _mean_area(pixels, q)
    return skimage.segmentation.felzenszwalb(pixels, area / 30, 0.8, math.ceil(area / 3.5))


def quickshift(pixels: np.ndarray, q: int) -> np.ndarray:
    side = math.sqrt(_mean_area(pixels, q))
    return skimage.segmentation.quickshift(pixels, 0.5, max(1, side / 9), side)


def watershed(pixels: np.ndarray, q: int) -> np.ndarray:
    edges = skimage.filters.sobel(skimage.color.rgb2gray(pixels))
    return skimage.segmentation.watershed(edges, q, compactness=0.001)


def _mean_area(pixels: np.ndarray, q: int) -> float:
    return pixels.shape[0] * pixels.shape[1] / q


CLASSIC = {function.__name__: function for function in (felzenszwalb, quickshift, watershed)}
