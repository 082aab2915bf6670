"""Commands that act on incidents: rulings, reports, alerts and bans."""
