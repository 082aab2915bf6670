"""What was done about incidents: alerts, bans and silences."""
