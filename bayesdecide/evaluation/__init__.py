"""What a model's decisions cost on cases that it has not seen."""
