"""Label files. Each format's module reads and writes `Labels` in the format's own coordinates."""
