"""Batched face detection and landmarks in PyTorch."""

import lazy_loader

__version__ = "0.1.0.dev0"
# The names in `__init__.pyi` are imported on first use, so that `--help` skips torch, and aligning skips training.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
