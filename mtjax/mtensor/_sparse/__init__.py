"""The search for a few fibres that fit the data. Its sizes change, so it runs on the host."""
