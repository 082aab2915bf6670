"""Where exports come from: a socket, or a capture of them."""
