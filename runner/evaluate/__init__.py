"""What a job still needs, or its result. Everything here is pure: no ledger, git, clock or call."""
