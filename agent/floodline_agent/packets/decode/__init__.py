"""Raw frames to header columns, with no Python run for each packet."""
