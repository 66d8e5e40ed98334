"""Sound event tagging and detection, learned from weak labels."""
