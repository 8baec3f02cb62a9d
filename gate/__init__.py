"""loop-gate: catches repetition loops in front of a self-hosted language model."""
