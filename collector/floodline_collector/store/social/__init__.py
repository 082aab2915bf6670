"""Posts, and the public signal that follows from them."""
