"""The default models: their scores, and what each of their parts is worth."""
