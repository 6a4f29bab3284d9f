"""Models of the features as well as the class: prior times likelihood over evidence."""
