"""The models. Each has a folder of its own, and a line in `fit.family`."""
