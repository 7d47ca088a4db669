"""From what `--data` names to batches of pixels: listing, splitting, decoding, caching and augmenting."""
