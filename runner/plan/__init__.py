"""From a commit to a plan: its sides, cases and gate. Nothing here calls a model."""
