"""The public witness: feeds, topic novelty and reports of trouble."""
