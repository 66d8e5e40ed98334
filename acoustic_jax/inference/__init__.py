"""Predicting with trained runs, evaluating them and exporting them."""
