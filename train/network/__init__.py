"""The recipe of the network detector."""
