"""From a caller's pictures and boxes to batches, and from those to results."""
