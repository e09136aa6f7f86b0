"""From files to batches: readers, windows, encoding, the cache and the DataModules."""
