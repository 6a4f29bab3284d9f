"""Models of the features as well as the class: prior times likelihood over evidence."""

from .family import LDA, QDA, Cluster, Generative, Naive

__all__ = ["LDA", "QDA", "Cluster", "Generative", "Naive"]
