"""`Dataset`, and the label files that it is read from."""
