"""`floodline demo`: simulated input for a real collector and real agents."""
