"""The decision layer: from draws and losses to actions. It never imports PyMC."""
