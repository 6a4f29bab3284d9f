"""`Fit`, the interface that a model implements, columns, and storage."""
