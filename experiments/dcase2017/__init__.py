"""The DCASE 2017 study of Chou et al.: Tables 1 to 3, and what they leave open."""
