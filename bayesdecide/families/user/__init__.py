"""A user's own PyMC model, of any likelihood."""
