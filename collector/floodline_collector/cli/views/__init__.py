"""Commands that show what the store holds of a service or an address."""
