"""The public witness: feeds, topic novelty and complaints."""
