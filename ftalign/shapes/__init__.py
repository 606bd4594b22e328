"""The geometry of point sets, shared by every model."""
