"""Attention, the choice of superpixels, and the mixers. Tensors only."""
