"""From a PyMC posterior to a decision.

The public names are listed in ``__init__.pyi`` and load on first use, so that importing the
package does not import PyMC, Numba or Matplotlib.
"""

import sys
from types import ModuleType

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        # Importing a subpackage binds its name here, which would hide the function of that name.
        if name not in ("fit", "portfolio") or not isinstance(value, ModuleType):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
