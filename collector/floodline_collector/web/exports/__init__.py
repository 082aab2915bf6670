"""Files to take away: incidents and reports."""
