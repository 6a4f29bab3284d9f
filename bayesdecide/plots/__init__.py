"""Plots in ArviZ's manner. Names load on first use, so that importing this loads no backend.

Each plot takes ``backend``, by default that of ArviZ's rcParams, and returns a ``PlotCollection``
whose ``data`` is the Dataset that it draws. Given a ``plot_collection``, it draws in the panels
that its ``coords`` select, over whatever they hold, and leaves its ``data`` alone.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
