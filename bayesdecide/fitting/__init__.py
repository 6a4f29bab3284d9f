"""`Fit`, the calls that make one, and its file format."""
