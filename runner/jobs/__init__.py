"""A job in the ledger: posted, stepped from round to round, and handed to workers."""
