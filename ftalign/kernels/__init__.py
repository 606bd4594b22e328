"""Pure, batched tensor functions that know nothing of faces or files."""
