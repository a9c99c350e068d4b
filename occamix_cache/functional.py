"""OcCaMix's three steps, on plain tensors."""

from .mix.functional import attention_map, paste, select_superpixels

__all__ = ["attention_map", "paste", "select_superpixels"]
