"""OcCaMix augmentation, with SLIC superpixels computed once and cached.

Names are imported on first use, so building and inspecting a cache never import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
