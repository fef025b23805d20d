"""A live cluster -> a site file, and what has drifted between the two."""
