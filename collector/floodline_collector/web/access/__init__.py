"""Who may see and do what: signing in, and the checks before every request."""
