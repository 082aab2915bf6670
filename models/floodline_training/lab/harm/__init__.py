"""The harm matrix: floods and bottlenecks, each watched by a client that Floodline cannot tell from any other."""
