"""Plain PyTorch versions of the features, losses and models, to compare results and speed with."""
