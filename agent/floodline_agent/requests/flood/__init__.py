"""Which requests of a surge are new, whether they are a flood, and how to describe and stop it."""
