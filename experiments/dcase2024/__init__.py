"""The DCASE 2024 Task 10 study of Takahashi et al.: Tables 1 to 7, and the report's claims."""
