"""The built-in PyMC models, the encoding of features, and users' own models."""
