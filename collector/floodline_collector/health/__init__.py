"""Whether the collector itself works, and telling the outside when it does not."""
