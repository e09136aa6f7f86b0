"""Text models that select a short rationale and predict from it alone.

`__init__.pyi` lists the public interface. Each name loads on first use, so importing the package
does not import torch.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
